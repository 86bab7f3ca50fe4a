#!/usr/bin/env bash
# Make the binary archive and the Python wheel, in dist/.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
(($# == 0)) || die "usage: ./dev package"

# The linker binds each symbol to its newest version in the glibc that it sees, so it sees an old one.
build_portable_library() {
  local folder arguments=(-C "link-arg=--sysroot=$SYSROOT" -C strip=debuginfo)
  for folder in "$SYSROOT/lib64" "$SYSROOT/usr/lib64"; do
    arguments+=(-L "native=$folder" -C "link-arg=-B$folder")
  done
  cargo_library "$CARGO_TARGET_DIR/portable" "${arguments[@]}"
}

# The oldest glibc that has every symbol that the library uses.
glibc_needed() {
  readelf -W --version-info "$LIBRARY" | grep -oP 'Name: GLIBC_\K[0-9.]+' | sort -V | tail -n 1
}

make_archive() {
  local name
  name=gpulease-$(crate_version)-linux-$(uname -m)
  configure package -DCMAKE_INSTALL_LIBDIR=lib
  quietly build package
  rm -rf "${BUILD:?}/archive"
  quietly cmake --install "$BUILD/package" --prefix "$BUILD/archive/$name"
  tar -C "$BUILD/archive" --sort=name --owner=0 --group=0 --numeric-owner \
    -czf "dist/$name.tar.gz" "$name"
}

# auditwheel finds the oldest manylinux tag that the wheel's symbols allow.
make_wheel() {
  build_wheel "$LIBRARY" "$BUILD/package-wheel"
  PATH=$WHEEL_TOOLS:$PATH quietly auditwheel repair --wheel-dir dist "$WHEEL"
}

need_compilers
if have_conda; then
  need_old_glibc
  build_portable_library
else
  say "glibc $GLIBC_FLOOR comes from conda-forge, and there is no micromamba, mamba or conda on PATH;"
  say "linking against this machine's glibc instead"
  need_library
fi
bash c-tests/packaging/library_shape.sh "$LIBRARY" include/gpulease/gpulease.h

mkdir -p dist
rm -f dist/gpulease-*
make_archive
make_wheel
say "made, for glibc $(glibc_needed) and later:" dist/gpulease-*
