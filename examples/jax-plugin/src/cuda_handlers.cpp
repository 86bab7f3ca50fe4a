// On CUDA, XLA gives device buffers and its own stream, and a handler returns without waiting.
#include "binding.hpp"

namespace filters {
namespace {

using XlaStream = ffi::PlatformStream<Stream>;

ffi::Error blur_handler(Stream stream, Floats in, ffi::Result<Floats> out, float sigma_y,
                        float sigma_x, bool guards) {
  const auto shape = shape_of(in, *out);
  if (!shape) return gpulease::to_xla(shape.error());
  return gpulease::to_xla(
      blur(out->untyped_data(), in.untyped_data(), *shape, sigma_y, sigma_x, guards, stream));
}

ffi::Error uniform_handler(Stream stream, ffi::Result<Floats> out, uint64_t task, uint32_t seed,
                           bool guards) {
  return gpulease::to_xla(
      uniform(out->untyped_data(), out->element_count(), task, seed, guards, stream));
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(filters_blur, blur_handler, blur_binding<XlaStream>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(filters_uniform, uniform_handler, uniform_binding<XlaStream>());

}  // namespace filters
