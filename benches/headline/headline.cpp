// The warm paths as a plugin takes them: the C++ layer, a shipped tag and a GPU backend, each
// beside the hand-written design that it replaces. It prints a table.
//
//   headline [BATCHES [WORD]]    WORD picks the rows whose titles have it
#include <cstring>
#include <gpulease/gpulease.hpp>
#ifdef WITH_ABSEIL
#include <gpulease/absl.hpp>
#endif

#include "originals.hpp"
#include "stopwatch.hpp"

namespace {

using stopwatch::keep;
using stopwatch::Loop;
using stopwatch::loop_of;
using vendor::Stream;

template <class Tag>
void borrow(Stream stream) {
#ifdef WITH_ABSEIL
  const auto handle = gpulease::AbslPool<Tag>::Borrow(stream);
  vendor::must(!handle.ok());
#else
  const auto handle = gpulease::Pool<Tag>::borrow(stream);
  vendor::must(handle.status());
#endif
  keep(handle->get());
}

void borrow_from_jaxlib(Stream stream) {
  static original::HandlePool pool;
  const auto handle = pool.borrow(stream);
  keep(handle);
  pool.give_back(stream, handle);
}

void hit_cache(Stream stream) {
  static gpulease::Cache<uint64_t, int> kernels("bench.kernels", vendor::backend);
  const auto kernel = kernels.acquire(1, stream, [] { return 0; });
  keep(kernel->get());
}

void hit_original_cache(Stream stream) {
  static original::KernelCache kernels;
  keep(kernels.get(stream));
}

template <uint32_t Mode>
void take_lock(Stream stream) {
  static gpulease::Lock lock(Mode == GPULEASE_LOCK_STREAM_WAITS ? "bench.device" : "bench.host",
                             vendor::backend, Mode);
  const auto held = lock.acquire(&lock, stream);
  keep(held->get());
}

void take_original_lock(Stream stream) {
  static original::FencedLock lock;
  lock.lock(stream);
  lock.unlock(stream);
}

void take_exclusive_entry(Stream stream) {
  static gpulease::ExclusiveCache<uint64_t, int> entries("bench.entries", vendor::backend);
  const auto entry = entries.acquire(1, stream, [] { return 0; });
  keep(entry->get());
}

void stage(Stream stream) {
  static gpulease::Staging staging("bench.staging", vendor::backend);
  const auto block = staging.acquire(4096, stream);
  keep(block->get());
}

void stage_as_pytorch(Stream stream) {
  static original::PinnedAllocator allocator;
  void *block = allocator.allocate(4096);
  keep(block);
  allocator.free(block, stream);
}

// The next of `Keys` keys, which each thread takes in turn.
template <uint64_t Keys>
uint64_t next_key() {
  static thread_local uint64_t turn;
  return Keys == 1 ? 1 : turn++ % Keys;
}

template <uint64_t Keys>
void take_plan(Stream stream) {
  static gpulease::KeyedPool<uint64_t, int> plans(Keys == 1 ? "bench.plan" : "bench.plans",
                                                  vendor::backend, {64});
  const auto plan = plans.acquire(next_key<Keys>(), stream, [] { return 0; });
  keep(plan->get());
}

// The scratch is never touched.
struct NoMemory {
  static void allocate(void **buffer, size_t) { *buffer = buffer; }
  static void deallocate(void *) {}
};

void take_scratch(Stream stream) {
  static gpulease::Workspace<NoMemory> workspace("bench.scratch", vendor::backend);
  const auto scratch = workspace.acquire(4096, stream);
  keep(scratch->get());
}

template <uint64_t Keys>
void take_from_map(Stream stream) {
  static original::ValueMap values;
  const original::ValueMap::Key key{next_key<Keys>(), stream};
  void *value = values.take(key);
  keep(value);
  values.give_back(key, value);
}

template <void (*Call)(Stream)>
Loop on_own_stream() {
  return loop_of([](Stream stream) { Call(stream); });
}

template <void (*Call)(Stream)>
Loop on_null_stream() {
  return loop_of([](Stream) { Call(nullptr); });
}

// For one thread only, since it takes the second thread's stream too.
template <void (*Call)(Stream)>
Loop on_two_streams_in_turn() {
  return [](int, int count) {
    const Stream streams[] = {stopwatch::stream_of(0), stopwatch::stream_of(1)};
    for (int i = 0; i < count; i++) Call(streams[i % 2]);
  };
}

struct Row {
  const char *title;
  Loop ours, theirs;
  // How many times faster ours has to be on one thread and on two, and the most driver calls that
  // it may make. 0 is no target. They hold for CUDA at no cost.
  double one_thread, two_threads, most_calls;
  bool takes_two_threads = true;
};

std::vector<Row> rows() {
  using Lean = gpulease::Lean<vendor::Blas>;
  const Loop jaxlib = on_own_stream<borrow_from_jaxlib>(), map = on_own_stream<take_from_map<1>>();
  const Loop lock = on_own_stream<take_original_lock>();
  return {
      {"`Lean` BLAS tag; jaxlib's design", on_own_stream<borrow<Lean>>(), jaxlib, 1.3, 8, 2},
      {"The same on the null stream", on_null_stream<borrow<Lean>>(),
       on_null_stream<borrow_from_jaxlib>(), 1, 0, 0, false},
      {"Full BLAS tag; jaxlib's design", on_own_stream<borrow<vendor::Blas>>(), jaxlib, 1 / 1.7, 0,
       3},
      {"Cache hit; jaxlib's Triton kernels", on_own_stream<hit_cache>(),
       on_own_stream<hit_original_cache>(), 1 / 1.25, 2.5, 2},
      {"Stream-waits lock; a mutex and an event",
       on_own_stream<take_lock<GPULEASE_LOCK_STREAM_WAITS>>(), lock, 1 / 3.0, 0, 4, false},
      {"The same on the null stream", on_null_stream<take_lock<GPULEASE_LOCK_STREAM_WAITS>>(),
       on_null_stream<take_original_lock>(), 0, 0, 0, false},
      {"The same on two streams in turn",
       on_two_streams_in_turn<take_lock<GPULEASE_LOCK_STREAM_WAITS>>(),
       on_two_streams_in_turn<take_original_lock>(), 0, 0, 0, false},
      {"Host-waits lock; a mutex and an event",
       on_own_stream<take_lock<GPULEASE_LOCK_HOST_WAITS>>(), lock, 0, 0, 0, false},
      {"Exclusive cache; a mutex and an event", on_own_stream<take_exclusive_entry>(), lock, 0, 0,
       0, false},
      {"Staged 4 KiB; PyTorch's design", on_own_stream<stage>(), on_own_stream<stage_as_pytorch>(),
       1 / 1.4, 2, 4},
      {"The same on the null stream", on_null_stream<stage>(), on_null_stream<stage_as_pytorch>(),
       0, 0, 0, false},
      {"Keyed pool; a mutex and a map", on_own_stream<take_plan<1>>(), map, 1, 4, 0},
      {"The same with 16 keys in turn", on_own_stream<take_plan<16>>(),
       on_own_stream<take_from_map<16>>(), 0, 0, 0, false},
      {"Workspace; a mutex and a map", on_own_stream<take_scratch>(), map, 1, 4, 0},
  };
}

void print_speed(double ratio) {
  std::printf("%.2fx %s", std::max(ratio, 1 / ratio), ratio >= 1 ? "faster" : "slower");
}

void print(const Row &row, int threads, int batches) {
  const auto [ours, theirs] = stopwatch::compare(row.ours, row.theirs, threads, batches);
  std::printf("| %s | %.0f ns | %.0f ns | ", threads == 1 ? row.title : "… on 2 threads", ours,
              theirs);
  print_speed(theirs / ours);
  const double calls = stopwatch::count_calls(row.ours, "counted_driver_calls");
  for (const char *counter : {"counted_driver_calls", "counted_vendor_calls"}) {
    std::printf(" | ");
    if (calls < 0 || threads > 1) continue;
    std::printf("%.3g; %.3g", stopwatch::count_calls(row.ours, counter),
                stopwatch::count_calls(row.theirs, counter));
  }
  std::printf(" | ");
  const double target = threads == 1 ? row.one_thread : row.two_threads;
  if (calls >= 0 && vendor::backend == GPULEASE_BACKEND_CUDA && target > 0) {
    const bool counted = threads == 1 && row.most_calls > 0;
    target == 1 ? void(std::printf("no slower")) : print_speed(target);
    if (counted) std::printf(", %.0f calls", row.most_calls);
    const bool met = theirs / ours >= target && (!counted || calls <= row.most_calls);
    std::printf(": %s", met ? "met" : "**missed**");
  }
  std::printf(" |\n");
}

}  // namespace

int main(int count, char **arguments) {
  const int batches = count > 1 ? std::atoi(arguments[1]) : 15;
  if (batches < 1) return std::fprintf(stderr, "usage: headline [BATCHES [WORD]]\n"), 2;
  vendor::enter();
  if (vendor::Blas::handle_type handle; const int code = vendor::Blas::create(&handle)) {
    std::printf("skipped: the vendor's library needs a real driver: its create gave %d\n", code);
    return 77;
  }
  std::printf("| %s: acquire and release; baseline | gpulease | Baseline | Ratio ", vendor::name);
  std::printf("| Driver calls | Vendor calls | Target |\n|---|--:|--:|---|--:|--:|---|\n");
  for (const Row &row : rows()) {
    if (count > 2 && !std::strstr(row.title, arguments[2])) continue;
    print(row, 1, batches);
    if (row.takes_two_threads) print(row, 2, batches);
  }
}
