# The demo without a device: link gpulease_demo_schedules, and call demo::set_device and
# demo::run_and_report.
include_guard(GLOBAL)
find_package(Threads REQUIRED)

# gpulease_demo_library(<name> <kind> <source>...)
function(gpulease_demo_library name kind)
  list(TRANSFORM ARGN PREPEND "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/")
  add_library(${name} ${kind} ${ARGN})
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  gpulease_warnings(${name})
endfunction()

gpulease_demo_library(gpulease_demo_runtime SHARED
  runtime/device.cpp runtime/task.cpp runtime/vendor.cpp)
target_include_directories(gpulease_demo_runtime PUBLIC "${CMAKE_CURRENT_LIST_DIR}")
target_link_libraries(gpulease_demo_runtime PUBLIC gpulease::gpulease Threads::Threads)

gpulease_demo_library(gpulease_demo_schedules STATIC faults.cpp report.cpp)
target_link_libraries(gpulease_demo_schedules PUBLIC gpulease_demo_runtime ${CMAKE_DL_LIBS})

# Each plugin compiles its own copy of these, and the schedules set one against the other.
set(in_both plugins/dnn_handle.cpp plugins/kernel_arguments.cpp plugins/constant_memory.cpp)
set(in_linalg plugins/handle_pools.cpp plugins/context_cache.cpp)
set(in_imaging plugins/random_generator.cpp plugins/blur_buffer.cpp)
foreach(plugin linalg imaging)
  gpulease_demo_library(gpulease_demo_${plugin} MODULE ${in_both} ${in_${plugin}})
  target_link_libraries(gpulease_demo_${plugin} PRIVATE gpulease_demo_runtime)
  # The headers are most of the work, and this way each plugin reads them once.
  set_target_properties(gpulease_demo_${plugin} PROPERTIES UNITY_BUILD ON)
  string(TOUPPER ${plugin} macro)
  target_compile_definitions(gpulease_demo_schedules PRIVATE
    DEMO_${macro}_PLUGIN="$<TARGET_FILE:gpulease_demo_${plugin}>")
  add_dependencies(gpulease_demo_schedules gpulease_demo_${plugin})
endforeach()
