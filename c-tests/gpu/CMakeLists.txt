# What `./dev gpu` builds: a project of its own, which needs a prebuilt library and no download.
cmake_minimum_required(VERSION 3.21...3.31)
project(gpulease_on_hardware LANGUAGES C CXX)

set(root "${PROJECT_SOURCE_DIR}/../..")
add_subdirectory("${root}" gpulease)
include("${root}/cmake/Development.cmake")
include(../suite.cmake)
enable_testing()
set(CMAKE_CXX_STANDARD 17)

file(GLOB graph_tests ../drivers/gpu/*.c)
set(fixture SOURCES ../fixtures/cuda_and_hip.c ../fixtures/standin_part.c ${graph_tests})

function(benchmark name)
  add_executable(gpulease_${name}_warm_paths warm_paths.c ../fixtures/${name}.c
                 ../fixtures/cuda_and_hip.c ../fixtures/standin_part.c)
  target_link_libraries(gpulease_${name}_warm_paths PRIVATE gpulease_harness ${ARGN})
  gpulease_test_settings(gpulease_${name}_warm_paths)
endfunction()

if(WITH_HIP)
  find_path(hip_include hip/hip_runtime_api.h PATHS /opt/rocm/include REQUIRED)
  find_library(hip_library amdhip64 PATHS /opt/rocm/lib REQUIRED)
  add_library(hip INTERFACE)
  target_include_directories(hip SYSTEM INTERFACE "${hip_include}")
  target_compile_definitions(hip INTERFACE FIXTURE_HIP)
  target_link_libraries(hip INTERFACE "${hip_library}" ${CMAKE_DL_LIBS})
  gpulease_add_fixture(hip ${fixture} ../fixtures/hip.c LIBRARIES hip SOAK)
  benchmark(hip hip)
endif()

if(WITH_CUDA)
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)
  get_filename_component(toolkit "${CMAKE_CUDA_COMPILER}/../.." ABSOLUTE)
  set(folders ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} "${toolkit}/lib64")
  foreach(name cuda cublas cusolver)
    find_library(${name}_library ${name} HINTS ${folders} PATH_SUFFIXES stubs NO_DEFAULT_PATH)
    find_library(${name}_library ${name} REQUIRED)
  endforeach()
  # Linked by name, so that the stub's folder does not get into the programs' search path.
  get_filename_component(driver_folder "${cuda_library}" DIRECTORY)
  add_library(driver INTERFACE)
  target_include_directories(driver SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_link_libraries(driver INTERFACE "-L${driver_folder}" -lcuda ${CMAKE_DL_LIBS})

  gpulease_add_fixture(cuda ${fixture} ../fixtures/cuda.c LIBRARIES driver SOAK)
  benchmark(cuda driver)

  set(plugin "${root}/examples/jax-plugin/src")
  add_executable(gpulease_cuda_libraries libraries.cu filters.cpp "${plugin}/operations.cpp"
                 "${plugin}/cuda.cu")
  target_include_directories(gpulease_cuda_libraries PRIVATE "${plugin}")
  target_link_libraries(gpulease_cuda_libraries PRIVATE gpulease_harness driver
                        "${cublas_library}" "${cusolver_library}")
  gpulease_discover_tests(gpulease_cuda_libraries nvidia)

  include("${root}/examples/demo/schedules.cmake")
  add_executable(gpulease_cuda_demo demo.cu)
  target_link_libraries(gpulease_cuda_demo PRIVATE gpulease_demo_schedules driver)

  add_executable(gpulease_cuda_probes probes.cpp)
  target_link_libraries(gpulease_cuda_probes PRIVATE driver "${cublas_library}")
  gpulease_warnings(gpulease_cuda_probes)
endif()
