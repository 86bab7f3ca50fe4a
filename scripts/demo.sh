#!/usr/bin/env bash
# Run seven shipped faults without and with gpulease. Options: --opencl, --host, --guarded-only.
# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib/common.sh"

if [[ " $* " != *" --host "* ]]; then
  try_opencl || say "going on without OpenCL"
fi

say "building the library, the demo and its two plugins"
configure demo -DGPULEASE_BUILD_EXAMPLES=ON
quietly build demo gpulease_demo
echo
exec "$BUILD/demo/examples/demo/gpulease_demo" "$@"
