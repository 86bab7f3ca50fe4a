// Threads in each other's way: behind a slow create, and 64 of them on one lock or a capped pool.
#include "baselines.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> slow, creating;

int32_t create_slowly(void *, const gpulease_request *, void **value) {
  if (slow) {
    creating = true;
    std::this_thread::sleep_for(50ms);
  }
  *value = nullptr;
  return 0;
}

// Borrows fall due every 10 microseconds. Each is timed from when it was due, or else a stall
// would count as one slow borrow and hide all those that it held up.
template <class Borrow>
void during_a_create(State &state, Borrow borrow) {
  std::vector<double> times;
  slow = creating = false;
  borrow(queue(0));
  slow = true;
  for (auto _ : state) {
    std::thread creator([&] { borrow(queue(1)); });
    while (!creating) std::this_thread::yield();
    const auto start = Clock::now();
    for (auto due = start; due < start + 45ms; due += 10us) {
      while (Clock::now() < due) continue;
      borrow(queue(0));
      times.push_back(nanoseconds_since(due));
    }
    creator.join();
  }
  state.counters["figure"] = percentile(times, 0.999);
}

void create_ours(State &state) {
  gpulease_pool *pool = new_pool(0, create_slowly);
  during_a_create(state, [&](void *stream) { use(pool, stream); });
  MUST(gpulease_pool_close(pool));
}
BENCHMARK(create_ours)->Iterations(1);

void create_jaxlib(State &state) {
  MapPool pool;
  during_a_create(state, [&](void *on) { pool.give_back(on, pool.borrow(on, create_slowly)); });
}
BENCHMARK(create_jaxlib)->Iterations(1);

void work() {
  for (int i = 0; i < 200; i++) DoNotOptimize(i);
}

// The figure is wall time for each turn. `share` is the turns of the unluckiest thread over the
// mean.
template <class Turn>
void crowd(State &state, Turn turn) {
  constexpr size_t kThreads = 64;
  std::vector<double> turns(kThreads);
  std::atomic<size_t> ready{0};
  std::atomic<bool> stop{false};
  double elapsed = 0, total = 0;
  for (auto _ : state) {
    std::vector<std::thread> threads;
    for (size_t i = 0; i < kThreads; i++) {
      threads.emplace_back([&, i] {
        for (++ready; ready <= kThreads;) std::this_thread::yield();
        double own = 0;
        for (; !stop; own++, work()) turn(i);
        turns[i] = own;
      });
    }
    while (ready < kThreads) std::this_thread::yield();
    const auto start = Clock::now();
    ++ready;
    std::this_thread::sleep_for(1s);
    stop = true;
    for (auto &thread : threads) thread.join();
    elapsed = nanoseconds_since(start);
  }
  for (const double own : turns) total += own;
  state.counters["figure"] = elapsed / total;
  state.counters["share"] = percentile(turns, 0) * kThreads / total;
}

template <class Acquire>
void hold_and_work(Acquire acquire) {
  gpulease_lease lease;
  MUST(acquire(&lease));
  work();
  MUST(gpulease_release(&lease));
}

void crowd_lock(State &state) {
  gpulease_lock *lock = new_lock();
  crowd(state, [&](size_t) {
    hold_and_work([&](auto out) {
      return gpulease_lock_acquire(lock, lock, GPULEASE_NO_STREAM, GPULEASE_FOREVER, out);
    });
  });
}
BENCHMARK(crowd_lock)->Iterations(1);

// On no stream, since the baseline leaves no fence either.
void crowd_pool(State &state) {
  gpulease_pool *pool = new_pool(state.range(0));
  crowd(state, [&](size_t) {
    hold_and_work([&](auto out) {
      return gpulease_pool_acquire(pool, GPULEASE_NO_STREAM, GPULEASE_FOREVER, out);
    });
  });
}
BENCHMARK(crowd_pool)->Arg(4)->Iterations(1);

void crowd_turnstile(State &state) {
  Turnstile turnstile(static_cast<int>(state.range(0)));
  crowd(state, [&](size_t) {
    turnstile.enter();
    work();
    turnstile.leave();
  });
}
BENCHMARK(crowd_turnstile)->Arg(1)->Arg(4)->Iterations(1);

}  // namespace
}  // namespace bench
