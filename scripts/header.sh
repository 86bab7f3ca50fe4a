#!/usr/bin/env bash
# Regenerate include/gpulease/gpulease.h. With --check, fail if it is out of date.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

header=include/gpulease/gpulease.h
case $* in
  '') output=$header ;;
  --check) output=$BUILD/gpulease.h ;;
  *) die "usage: ./dev header [--check]" ;;
esac

need_cbindgen
mkdir -p "$(dirname "$output")"
cbindgen --quiet --config cbindgen.toml --output "$output" src/ffi/mod.rs
diff -u "$header" "$output" || die "$header is not what the Rust source gives; run ./dev header"
