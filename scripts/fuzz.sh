#!/usr/bin/env bash
# Fuzz the C functions against a model, under AddressSanitizer: [SECONDS] (600).
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
seconds=${1:-600}
[[ $# -le 1 && $seconds =~ ^[1-9][0-9]*$ ]] || die "usage: ./dev fuzz [SECONDS]"

need_rust
need_compilers
host=$(rustc --print host-tuple)
coverage=(level=4 inline-8bit-counters pc-table trace-compares)
RUSTC_BOOTSTRAP=1 CARGO_PROFILE_RELEASE_OPT_LEVEL=1 \
  RUSTFLAGS="-Zsanitizer=address -Cpasses=sancov-module ${coverage[*]/#/-Cllvm-args=-sanitizer-coverage-}" \
  cargo build --release --locked --manifest-path fuzz/Cargo.toml --target "$host" \
  --target-dir "$CARGO_TARGET_DIR/fuzz"
mkdir -p "$BUILD/fuzz/corpus"
exec "$CARGO_TARGET_DIR/fuzz/$host/release/calls" -max_total_time="$seconds" -max_len=1000 \
  -len_control=0 -timeout=20 -artifact_prefix="$BUILD/fuzz/" "$BUILD/fuzz/corpus"
