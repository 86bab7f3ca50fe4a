// An operator's mutex is free once its upload is queued, long before the device reads the buffer.
#include <new>

#include "plugins/plugin.hpp"

namespace demo {
namespace {

void device_path(void *buffer, uint32_t sharpness, Buffer weights, Buffer out, Stream stream) {
  new (buffer) Words(blur_weights(sharpness));
  device().upload(weights, buffer, stream);
  device().run(KernelId::blur, {out, weights, kBlurTaps}, stream);
}

Words cpu_path(void *buffer, uint32_t sharpness) {
  const auto *weights = new (buffer) Words(blur_weights(sharpness));
  Words out;
  run_on_cpu(KernelId::blur, out.data(), weights->data(), kBlurTaps, 1, nullptr);
  return out;
}

}  // namespace

namespace shipped {

// [before]
void on_device(BlurOperator &blur, uint32_t sharpness, Buffer weights, Buffer out, Stream stream) {
  const std::lock_guard lock(blur.mutex);
  device_path(blur.weights, sharpness, weights, out, stream);
}

Words on_cpu(BlurOperator &blur, uint32_t sharpness) {
  const std::lock_guard lock(blur.mutex);
  return cpu_path(blur.weights, sharpness);
}
// [/before]

}  // namespace shipped

// The operator keeps its buffer, and whoever writes it next waits for the upload.
namespace locked {

// [locked]
gpulease::Lock buffers("demo.blur-buffer", open_backend, GPULEASE_LOCK_HOST_WAITS);

void on_device(BlurOperator &blur, uint32_t sharpness, Buffer weights, Buffer out, Stream stream) {
  const auto buffer = buffers.acquire(blur.weights, stream);
  device_path(buffer->get(), sharpness, weights, out, stream);
}

Words on_cpu(BlurOperator &blur, uint32_t sharpness) {
  const auto buffer = buffers.acquire(blur.weights, gpulease::no_stream);
  return cpu_path(buffer->get(), sharpness);
}
// [/locked]

}  // namespace locked

// Each call gets a block that no stream is reading, and nobody waits.
namespace staged {

// [staged]
gpulease::Staging staging("demo.blur-staging", open_backend);

void on_device(BlurOperator &, uint32_t sharpness, Buffer weights, Buffer out, Stream stream) {
  const auto block = staging.acquire(sizeof(Words), stream);
  device_path(block->get(), sharpness, weights, out, stream);
}

Words on_cpu(BlurOperator &, uint32_t sharpness) {
  const auto block = staging.acquire(sizeof(Words), gpulease::no_stream);
  return cpu_path(block->get(), sharpness);
}
// [/staged]

}  // namespace staged
}  // namespace demo

DEMO_EXPORT(BlurOnDevice, blur_on_device, shipped::on_device, locked::on_device);
DEMO_EXPORT(BlurOnCpu, blur_on_cpu, shipped::on_cpu, locked::on_cpu);
DEMO_EXPORT(BlurOnDevice, staged_blur_on_device, shipped::on_device, staged::on_device);
DEMO_EXPORT(BlurOnCpu, staged_blur_on_cpu, shipped::on_cpu, staged::on_cpu);
