# Defines gpulease::gpulease over cargo's library, or over a prebuilt one.

set(gpulease_soname "libgpulease.so.${PROJECT_VERSION_MAJOR}")
set(gpulease_library "${PROJECT_BINARY_DIR}/lib/${gpulease_soname}")

if(GPULEASE_PREBUILT_LIBRARY)
  if(NOT EXISTS "${GPULEASE_PREBUILT_LIBRARY}" OR IS_DIRECTORY "${GPULEASE_PREBUILT_LIBRARY}")
    message(FATAL_ERROR "GPULEASE_PREBUILT_LIBRARY must be the path of a libgpulease.so, "
      "and \"${GPULEASE_PREBUILT_LIBRARY}\" is not a file")
  endif()
  get_filename_component(built "${GPULEASE_PREBUILT_LIBRARY}" ABSOLUTE)
  set(run_cargo "")
else()
  find_program(GPULEASE_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
  mark_as_advanced(GPULEASE_CARGO)
  if(NOT GPULEASE_CARGO)
    message(FATAL_ERROR "gpulease is written in Rust, and cargo was not found. Install Rust, or "
      "pass -DGPULEASE_PREBUILT_LIBRARY=/path/to/${gpulease_soname}")
  endif()

  set(target_dir "${PROJECT_BINARY_DIR}/cargo")
  if(NOT "$ENV{CARGO_TARGET_DIR}" STREQUAL "")
    get_filename_component(target_dir "$ENV{CARGO_TARGET_DIR}" ABSOLUTE)
  endif()
  set(target_option "")
  if(NOT "$ENV{CARGO_BUILD_TARGET}" STREQUAL "")
    set(target_option "--target=$ENV{CARGO_BUILD_TARGET}")
  endif()
  cmake_path(SET built NORMALIZE "${target_dir}/$ENV{CARGO_BUILD_TARGET}/release/libgpulease.so")

  # The library is optimised in every kind of build, and cargo optimises at link time only when the
  # cdylib is the sole output. CUDARC_CUDA_VERSION would change the driver bindings, and is meant
  # for some other crate if it is set.
  set(run_cargo COMMAND "${CMAKE_COMMAND}" -E env --unset=CUDARC_CUDA_VERSION
    --unset=CARGO_BUILD_TARGET
    "${GPULEASE_CARGO}" rustc --release --locked --lib --crate-type cdylib
    --target-dir "${target_dir}" ${target_option})
endif()

# This runs in every build, since cargo knows best what is out of date. The loader looks for the
# soname, which cargo's file does not have.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_custom_target(gpulease_library ALL
  ${run_cargo}
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${built}" "${gpulease_library}"
  BYPRODUCTS "${gpulease_library}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Updating ${gpulease_soname}"
  USES_TERMINAL VERBATIM)

add_library(gpulease::gpulease SHARED IMPORTED GLOBAL)
add_dependencies(gpulease::gpulease gpulease_library)
set_target_properties(gpulease::gpulease PROPERTIES
  IMPORTED_LOCATION "${gpulease_library}"
  IMPORTED_SONAME "${gpulease_soname}"
  INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_17
  # Compilers keep quiet about system headers, and the tests must hear about these.
  IMPORTED_NO_SYSTEM "${PROJECT_IS_TOP_LEVEL}")
