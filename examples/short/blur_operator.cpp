// An operator in rocCV's style: its CPU and GPU paths both compute their weights into one buffer.
#include <array>
#include <gpulease/gpulease.hpp>
#include <thread>

namespace {

using Weights = std::array<int, 3>;

gpulease::Lock buffers("example.blur-weights", GPULEASE_BACKEND_HOST, GPULEASE_LOCK_HOST_WAITS);

class Blur {
 public:
  // An upload may still be reading the buffer.
  ~Blur() { static_cast<void>(buffers.acquire(&weights_, gpulease::no_stream)); }

  gpulease::Result<> on_gpu(int centre, int *out, gpulease::HostStream &stream) {
    const auto buffer = buffers.acquire(&weights_, stream.get());
    if (!buffer) return buffer.error();
    *buffer->get() = {1, centre, 1};
    auto copied = stream.copy(&device_weights_, buffer->get(), sizeof(Weights));
    if (!copied) return copied;
    return stream.enqueue([this, out] { *out = convolve(device_weights_); });
  }

  gpulease::Result<int> on_cpu(int centre) {
    const auto buffer = buffers.acquire(&weights_, gpulease::no_stream);
    if (!buffer) return buffer.error();
    *buffer->get() = {1, centre, 1};
    return convolve(*buffer->get());
  }

 private:
  static int convolve(const Weights &weights) { return weights[0] + 10 * weights[1] + weights[2]; }

  Weights weights_{}, device_weights_{};
};

}  // namespace

int main() {
  int from_gpu = 0, from_cpu = 0;
  auto stream = gpulease::HostStream::create().value();
  Blur blur;
  stream.stall().value();
  blur.on_gpu(2, &from_gpu, stream).value();
  std::thread cpu([&] { from_cpu = blur.on_cpu(5).value(); });
  while (buffers.stats()->waits == 0) std::this_thread::yield();
  stream.resume().value();
  cpu.join();
  std::printf("%d %d\n", from_gpu, from_cpu);
  return !(from_gpu == 22 && from_cpu == 52);
}
