// One warm acquire and release, on one thread and on two.
#include "baselines.hpp"

namespace bench {
namespace {

void one_and_two(benchmark::internal::Benchmark *run) { run->Threads(1)->Threads(2); }

// Both pools have seen eight streams.
void pool_ours(State &state) {
  static gpulease_pool *const pool = new_pool();
  for (size_t i = 2; i < 8 && state.thread_index() == 0; i++) use(pool, queue(i));
  void *const stream = queue(state.thread_index());
  for (auto _ : state) use(pool, stream);
}
BENCHMARK(pool_ours)->Apply(one_and_two);

void pool_jaxlib(State &state) {
  static MapPool pool;
  for (size_t i = 2; i < 8; i++) pool.give_back(queue(i), pool.borrow(queue(i)));
  void *const stream = queue(state.thread_index());
  for (auto _ : state) pool.give_back(stream, pool.borrow(stream));
}
BENCHMARK(pool_jaxlib)->Apply(one_and_two);

// The floor of a lease: one swap lets only one thread take it, and one lets only one end it.
void two_swaps(State &state) {
  static std::atomic<uint64_t> word;
  for (auto _ : state) {
    uint64_t idle = word.load(), leased = idle + 1;
    word.compare_exchange_strong(idle, leased);
    word.compare_exchange_strong(leased, leased + 1);
  }
}
BENCHMARK(two_swaps);

void pool_pytorch(State &state) {
  for (auto _ : state) DoNotOptimize(thread_local_handle(state.thread_index()));
}
BENCHMARK(pool_pytorch);

struct alignas(128) Object {
  std::mutex mutex;
} objects[2];

void lock_ours(State &state) {
  static gpulease_lock *const lock = new_lock();
  Object *const object = &objects[state.thread_index()];
  for (auto _ : state) use(lock, object);
}
BENCHMARK(lock_ours)->Apply(one_and_two);

void lock_mutex(State &state) {
  pocl();  // The C library leaves out atomic instructions until a process has had a second thread.
  Object *const object = &objects[state.thread_index()];
  for (auto _ : state) const std::lock_guard lock(object->mutex);
}
BENCHMARK(lock_mutex)->Apply(one_and_two);

void cache_ours(State &state) {
  static gpulease_cache *const cache = new_cache();
  void *const stream = queue(0);
  const Key key{1, 2, 3, 4};
  for (auto _ : state) use(cache, key, stream);
}
BENCHMARK(cache_ours)->Apply(one_and_two);

void cache_shared_mutex(State &state) {
  static SharedMap map;
  const Key key{1, 2, 3, 4};
  for (auto _ : state) DoNotOptimize(map.get(key));
}
BENCHMARK(cache_shared_mutex)->Apply(one_and_two);

}  // namespace
}  // namespace bench
