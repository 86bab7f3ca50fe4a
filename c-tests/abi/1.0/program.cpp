// A C++ plugin as it was written for release 1.0. Every later library must run it unchanged.
#include <cstdio>
#include <cstdlib>
#include <gpulease/gpulease.hpp>
#include <string>

namespace {

void expect(bool holds, const char *promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::exit(1);
}

struct Counter {
  using handle_type = int *;
  using stream_type = void *;
  static constexpr const char *name = "frozen.counter";
  static constexpr uint32_t backend = GPULEASE_BACKEND_HOST;
  static void create(handle_type *handle) { *handle = new int(0); }
  static void destroy(handle_type handle) { delete handle; }
};

gpulease::Lock kernels("frozen.kernels");
gpulease::Staging uploads("frozen.uploads", GPULEASE_BACKEND_HOST);
gpulease::Cache<int, std::string> modules("frozen.modules");
gpulease::TaskLocal<int> counts("frozen.counts");

}  // namespace

int main() {
  int on_device = 0;
  auto stream = gpulease::HostStream::create().value();

  for (int round = 1; round <= 2; round++) {
    auto counter = gpulease::Pool<Counter>::borrow(stream.get());
    expect(++*counter->get() == round, "a stream gets its handle back");

    auto kernel = kernels.acquire(&on_device).value();
    expect(kernels.acquire(&on_device).status() == GPULEASE_DEADLOCK, "a lock has one holder");

    auto block = uploads.acquire(sizeof(int), stream.get());
    *block->as<int>() = round;
    stream.copy(&on_device, block->get(), sizeof(int)).value();
    block->wait().value();
    expect(on_device == round, "a block reaches the device");

    auto module = modules.acquire(7, stream.get(), [&] { return std::to_string(round); });
    expect(module->get() == "1", "a value is built once");

    auto count = counts.acquire(1, stream.get(), [](uint64_t) { return 0; });
    expect(++count->get() == round, "a task keeps its state");
  }

  expect(gpulease::Pool<Counter>::stats()->creates == 1, "a pool counts its creates");
  gpulease::Pool<Counter>::close().value();
  counts.close().value();
  modules.close().value();
  uploads.close().value();
  kernels.close().value();
}
