#!/usr/bin/env bash
# Test on this machine's real GPU, with no Rust and no network. --build-only needs no GPU.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
[[ $# == 0 || $* == --build-only ]] || die "usage: ./dev gpu [--build-only]"

cuda=OFF hip=OFF options=()
if (($# > 0)); then
  need_compilers
  need_cuda
  need_packages libamdhip64-dev
  PATH=$CUDA_ROOT/bin:$PATH cuda=ON hip=ON options=(-DGPULEASE_WERROR=ON)
else
  if gpus=$(nvidia-smi -L 2>/dev/null) && [[ $gpus == GPU* ]]; then
    cuda=ON
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
    architecture=$(nvidia-smi -i 0 --query-gpu=compute_cap --format=csv,noheader)
    options=(-DCMAKE_CUDA_ARCHITECTURES="${architecture/./}")
    PATH=$PATH:/usr/local/cuda/bin
    have nvcc || die "there is an NVIDIA GPU, but nvcc is not on PATH"
  fi
  [[ ! -e /dev/kfd ]] || hip=ON
  if [[ $cuda$hip == OFFOFF ]]; then
    say "there is no NVIDIA or AMD GPU here, so nothing was run and nothing has passed"
    exit 77
  fi
fi

if ! have cargo && [[ -z ${GPULEASE_PREBUILT_LIBRARY:-} ]]; then
  GPULEASE_PREBUILT_LIBRARY=$CARGO_TARGET_DIR/release/libgpulease.so
  [[ -f $GPULEASE_PREBUILT_LIBRARY ]] || die "there is no Rust here. Build the library elsewhere" \
    "with ./dev package, and give its path as GPULEASE_PREBUILT_LIBRARY"
fi
need_library
tree=$BUILD/gpu
quietly cmake -S c-tests/gpu -B "$tree" -DGPULEASE_PREBUILT_LIBRARY="$LIBRARY" -DWITH_CUDA=$cuda \
  -DWITH_HIP=$hip -DCMAKE_{C,CXX}_FLAGS=-O1 -DCMAKE_CUDA_COMPILER="$(command -v nvcc || true)" \
  "${options[@]}"
quietly cmake --build "$tree"
if (($# > 0)); then
  say "built, and not run"
  exit 0
fi

failed=()
attempt() { "${@:2}" || failed+=("$1"); }
part() { stage "$1" attempt "$@"; }
if [[ $cuda == ON ]]; then
  part probes "$tree/gpulease_cuda_probes"
  part demo timeout 60 "$tree/gpulease_cuda_demo"
  part "CUDA's warm paths" "$tree/gpulease_cuda_warm_paths"
fi
[[ $hip == OFF ]] || part "HIP's warm paths" "$tree/gpulease_hip_warm_paths"
# Each test has a context of its own, which takes memory on the device.
JOBS=$((JOBS < 8 ? JOBS : 8)) GPULEASE_TEST_TIMEOUT=30 part tests run_ctest gpu
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
say "passed on this GPU; the tests listed as skipped did not run"
