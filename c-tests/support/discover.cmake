# Read by CTest: adds one test for each name that a harness program lists.
function(gpulease_discover prefix program environment)
  execute_process(
    COMMAND env ${environment} "${program}" --list
    OUTPUT_VARIABLE listing
    RESULT_VARIABLE status
    ERROR_QUIET)
  string(REGEX MATCHALL "[^\n]+" names "${listing}")
  if(NOT status EQUAL 0 OR NOT names)
    # This one fails, and shows why the program listed nothing.
    set(names "cannot_list_its_tests")
  endif()
  foreach(name IN LISTS names)
    add_test("${prefix}.${name}" "${program}" "${name}")
    set_tests_properties("${prefix}.${name}" PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                                                        "${environment}")
  endforeach()
endfunction()
