#include <vector>

#include "support.hpp"

TEST(state_follows_its_task_from_thread_to_thread) {
  static gpulease::TaskLocal<Counted> counters("test.tasks");
  const auto make = [] { return Counted(0); };
  in_threads(4, [&](unsigned) {
    for (uint64_t task = 0; task < 20; task++) {
      const auto counter = counters.acquire(task, gpulease::no_stream, make);
      counter->get().number += static_cast<int>(task);
    }
  });
  for (uint64_t task = 0; task < 20; task++) {
    const auto counter = counters.acquire(task, gpulease::no_stream, make);
    CHECK_EQ(counter->get().number, 4 * task);
  }
  CHECK_EQ(counters.stats()->creates, 20);
  CHECK_SUCCEEDS(counters.close());
  CHECK_EQ(Counted::alive, 0);
}

TEST(seeds_differ_between_tasks_and_when_a_number_is_used_again) {
  static gpulease::TaskLocal<uint64_t> seeds("test.tasks");
  const auto seed_of = [](uint64_t task) {
    const auto seed =
        seeds.acquire(task, gpulease::no_stream, [](uint64_t given) { return given; });
    return seed->get();
  };
  const uint64_t first = seed_of(1), second = seed_of(2);
  CHECK_NE(first, second);
  CHECK_EQ(seed_of(1), first);
  CHECK_SUCCEEDS(seeds.end(1));
  CHECK_NE(seed_of(1), first);
  CHECK_NE(seed_of(1), second);
}

TEST(a_tasks_new_stream_waits_for_its_old_one) {
  static gpulease::TaskLocal<std::vector<int>> logs("test.tasks", GPULEASE_BACKEND_HOST);
  gpulease::HostStream streams[] = {new_stream(), new_stream()};
  const auto make = [] { return std::vector<int>(); };
  CHECK_SUCCEEDS(streams[0].stall());
  for (int i = 0; i < 2; i++) {
    const auto log = logs.acquire(7, streams[i].get(), make);
    CHECK_SUCCEEDS(streams[i].enqueue([i, &state = log->get()] { state.push_back(i); }));
  }
  CHECK_STATUS(streams[1].synchronize(std::chrono::milliseconds(5)).status(), GPULEASE_TIMEOUT);
  CHECK_SUCCEEDS(streams[0].resume());
  CHECK_SUCCEEDS(streams[1].synchronize());
  const auto log = logs.acquire(7, streams[1].get(), make);
  CHECK((log->get() == std::vector<int>{0, 1}));
}
