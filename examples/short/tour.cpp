// Each resource of the C++ layer, once. The manual quotes this file.
#include <cstring>
#include <gpulease/gpulease.hpp>
#include <mutex>
#include <random>

#include "fake_blas.hpp"

// [pool]
struct Blas {
  using handle_type = BlasHandle;
  using stream_type = Stream;
  static constexpr const char *name = "myplugin.blas";
  static constexpr uint32_t backend = GPULEASE_BACKEND_HOST;  // Or _CUDA, _HIP, _OPENCL.
  static int create(BlasHandle *handle) { return blasCreate(handle); }
  static int destroy(BlasHandle handle) { return blasDestroy(handle); }
  static int bind(BlasHandle handle, Stream stream) { return blasSetStream(handle, stream); }
};

gpulease::Result<int> multiply(Stream stream) {
  auto blas = gpulease::Pool<Blas>::borrow(stream);
  if (!blas) return blas.error();
  return blasGemm(blas->get(), stream);
}
// [/pool]

// [before]
template <class Handle>
Handle shared_handle(Stream stream) {  // Two libraries whose handles have one type get one handle.
  static std::mutex mutex;
  static Handle handle;
  const std::lock_guard lock(mutex);  // Free again before the handle is used,
  if (!handle) blasCreate(&handle);
  blasSetStream(handle, stream);  // and long before the last stream is done with it.
  return handle;
}
// [/before]

struct Kernel {
  int argument = 0;
  int launch() const { return argument; }
};

// [lock]
gpulease::Lock kernels("myplugin.kernels");

gpulease::Result<int> launch(Kernel &kernel, int argument) {
  auto held = kernels.acquire(&kernel);
  if (!held) return held.error();
  kernel.argument = argument;
  return kernel.launch();
}
// [/lock]

// [staging]
gpulease::Staging uploads("myplugin.uploads", GPULEASE_BACKEND_HOST);

gpulease::Result<> send(void *device, const void *data, size_t size, gpulease::HostStream &stream) {
  auto block = uploads.acquire(size, stream.get());
  if (!block) return block.error();
  std::memcpy(block->get(), data, size);
  return stream.copy(device, block->get(), size);
}
// [/staging]

size_t compile(const std::string &source) { return source.size(); }

// [cache]
gpulease::Cache<std::string, size_t> modules("myplugin.modules", GPULEASE_BACKEND_HOST);

gpulease::Result<size_t> module_for(const std::string &source, Stream stream) {
  auto entry = modules.acquire(source, stream, [&] { return compile(source); });
  if (!entry) return entry.error();
  return entry->get();
}
// [/cache]

// [task]
gpulease::TaskLocal<std::mt19937_64> generators("myplugin.generators");

gpulease::Result<uint64_t> draw(uint64_t task, Stream stream) {
  auto state =
      generators.acquire(task, stream, [](uint64_t seed) { return std::mt19937_64(seed); });
  if (!state) return state.error();
  return state->get()();
}
// [/task]

int main() {
  int device = 0;
  const int sent = 5;
  Kernel kernel;
  auto stream = gpulease::HostStream::create().value();
  send(&device, &sent, sizeof sent, stream).value();
  stream.synchronize().value();
  const bool right = blasGemm(shared_handle<BlasHandle>(stream.get()), stream.get()) == 0 &&
                     *multiply(stream.get()) == 0 && *launch(kernel, 3) == 3 && device == sent &&
                     *module_for("code", stream.get()) == 4 &&
                     *draw(1, stream.get()) != *draw(2, stream.get());
  std::fputs(gpulease::report()->c_str(), stdout);
  return !right;
}
