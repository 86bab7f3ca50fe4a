#!/usr/bin/env bash
# Benchmark against hand-written designs, and draw the chart. --build-only; --repetitions N.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

need_opencl
need_packages libbenchmark-dev
need_cuda
configure bench -DGPULEASE_BUILD_BENCHMARKS=ON -DGPULEASE_WERROR=ON -DGPULEASE_CUDA_ROOT="$CUDA_ROOT"
quietly build bench gpulease_bench
[[ $* != --build-only ]] || exit 0
say "measuring, for about three minutes; keep the machine idle"
python3 -B benches/report.py "$BUILD/bench/benches/gpulease_bench" "$BUILD/bench/performance.svg" "$@"
say "the chart is $BUILD/bench/performance.svg"
