# What the tests, examples and benchmarks share.

# Turns on the project's warnings for a target's C and C++ files.
function(gpulease_warnings target)
  set(flags -Wall -Wextra -pedantic)
  if(GPULEASE_WERROR)
    list(APPEND flags -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
endfunction()

# Stands in for a test that cannot be built here: CTest reports it as skipped, with the reason.
function(gpulease_skip name reason)
  message(STATUS "Skipping ${name}: ${reason}")
  add_test(NAME ${name} COMMAND "${CMAKE_COMMAND}" -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")
endfunction()
