#!/usr/bin/env bash
# Build the example JAX plugin and test it on PoCL. --cuda also compiles its CUDA handlers.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"
[[ $# == 0 || $* == --cuda ]] || die "usage: ./dev jax [--cuda]"

need_opencl
need_jax
need_wheel
options=(cmake.define.CMAKE_CXX_FLAGS="-Wall -Wextra -Werror")
if (($# > 0)); then
  need_cuda
  options+=(cmake.define.FILTERS_CUDA=ON cmake.define.CMAKE_CUDA_COMPILER="$CUDA_ROOT/bin/nvcc")
fi

# Both packages go into a folder of their own, which leaves the cached environment as it was.
export PYTHONPATH=$BUILD/jax-site
rm -rf "$PYTHONPATH"
install=("$JAX_VENV/bin/pip" install --no-deps --no-index --no-build-isolation --target "$PYTHONPATH")
quietly "${install[@]}" "$WHEEL"
say "building the plugin"
quietly "${install[@]}" "${options[@]/#/--config-settings=}" examples/jax-plugin
JAX_PLATFORMS=cpu "$JAX_VENV/bin/python" -B -m pytest -q -s -p no:cacheprovider examples/jax-plugin/tests
