#!/usr/bin/env bash
# Run 64 threads on every resource, with faults and checked data: [SECONDS] (600) [FIXTURE] (host).
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
seconds=${1:-600} fixture=${2:-host}
[[ $# -le 2 && $seconds =~ ^[1-9][0-9]*$ ]] || die "usage: ./dev soak [SECONDS] [host|custom|cuda]"

options=()
if [[ $fixture == cuda* ]]; then
  need_cuda
  options=(-DGPULEASE_CUDA_ROOT="$CUDA_ROOT")
fi
configure_tests soak "${options[@]}"
quietly build soak "gpulease_conformance_$fixture"
GPULEASE_SOAK_SECONDS=$seconds GPULEASE_TEST_TIMEOUT=$((seconds + 120)) \
  exec "$BUILD/soak/c-tests/fixtures/gpulease_conformance_$fixture" soak.
