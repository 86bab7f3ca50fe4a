# shellcheck shell=bash
# Building the library and CMake trees. Every verb shares one cargo build of the library.

# Sets LIBRARY to the optimised library: $GPULEASE_PREBUILT_LIBRARY, or else cargo's.
need_library() {
  if [[ -n ${GPULEASE_PREBUILT_LIBRARY:-} ]]; then
    LIBRARY=$(realpath -e "$GPULEASE_PREBUILT_LIBRARY")
    return
  fi
  need_rust
  need_commands "${CC:-cc}:gcc"
  cargo build --release --locked --lib
  LIBRARY=$CARGO_TARGET_DIR/release/libgpulease.so
}

# configure TREE OPTION...: configures the project, with that library, in $BUILD/TREE.
configure() {
  need_compilers
  [[ -n ${LIBRARY:-} ]] || need_library
  quietly cmake -S "$ROOT" -B "$BUILD/$1" -G Ninja -DGPULEASE_PREBUILT_LIBRARY="$LIBRARY" "${@:2}"
}

# build TREE [TARGET...]
build() {
  local targets=("${@:2}")
  cmake --build "$BUILD/$1" --target "${targets[@]:-all}"
}

# run_ctest TREE OPTION...
run_ctest() {
  ctest --test-dir "$BUILD/$1" --output-on-failure --no-tests=error --timeout 300 -j "$JOBS" "${@:2}"
}
