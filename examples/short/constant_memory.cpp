// Launches in Kokkos's style: each kernel's functor goes through the one constant memory.
#include <gpulease/gpulease.hpp>

namespace {

struct Scale {
  int factor;
  int *out;
  void operator()() const { *out = 7 * factor; }
};

Scale constant_memory;
gpulease::Staging staging("example.functors", GPULEASE_BACKEND_HOST);
gpulease::Lock lock("example.constant-memory", GPULEASE_BACKEND_HOST, GPULEASE_LOCK_STREAM_WAITS);

gpulease::Result<> launch(const Scale &functor, gpulease::HostStream &stream) {
  const auto block = staging.acquire(sizeof functor, stream.get());
  if (!block) return block.error();
  *block->as<Scale>() = functor;

  const auto held = lock.acquire(&constant_memory, stream.get());
  if (!held) return held.error();
  auto copied = stream.copy(held->get(), block->get(), sizeof functor);
  if (!copied) return copied;
  return stream.enqueue([] { constant_memory(); });
}

}  // namespace

int main() {
  int results[2] = {};
  auto slow = gpulease::HostStream::create().value(), fast = gpulease::HostStream::create().value();
  slow.stall().value();
  launch({2, &results[0]}, slow).value();
  launch({3, &results[1]}, fast).value();  // It returns at once: the stream waits, not the host.
  slow.resume().value();
  fast.synchronize().value();
  std::printf("%d %d\n", results[0], results[1]);
  return !(results[0] == 14 && results[1] == 21);
}
