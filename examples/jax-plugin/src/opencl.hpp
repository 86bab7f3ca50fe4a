#pragma once

#include "device.hpp"

namespace filters::device {

// One of a few queues that stand for a JAX device, in turn. JAX's devices are dealt out to those of
// the first OpenCL platform.
Result<Stream> next_queue(int32_t ordinal);

}  // namespace filters::device
