# Each release has a folder here: its headers, and programs that use them. None of it ever changes.

add_library(gpulease_without_headers SHARED IMPORTED)
add_dependencies(gpulease_without_headers gpulease_library)
set_target_properties(gpulease_without_headers PROPERTIES
  IMPORTED_LOCATION "${gpulease_library}" IMPORTED_SONAME "${gpulease_soname}")

file(GLOB releases CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "[0-9]*")
foreach(release IN LISTS releases)
  set(frozen_headers "${CMAKE_CURRENT_SOURCE_DIR}/${release}/include")
  set(todays_headers "${PROJECT_SOURCE_DIR}/include")
  gpulease_python_test(abi.${release}.declarations_only_grow compare.py
    "${frozen_headers}" "${todays_headers}" $<TARGET_FILE:gpulease::gpulease>)

  # With frozen headers a program is an old binary; with today's, old source built again.
  foreach(language c cpp)
    foreach(headers frozen_headers todays_headers)
      set(target abi_${release}_${language}_${headers})
      add_executable(${target} ${release}/program.${language})
      target_include_directories(${target} PRIVATE "${${headers}}")
      target_link_libraries(${target} PRIVATE gpulease_without_headers)
      set_target_properties(${target} PROPERTIES C_STANDARD 99 CXX_STANDARD 17)
      gpulease_warnings(${target})
      add_test(NAME abi.${release}.${language}_program_runs_with_${headers} COMMAND ${target})
    endforeach()
  endforeach()
endforeach()

gpulease_python_test(abi.the_check_fails_for_each_breaking_change test_compare.py)
