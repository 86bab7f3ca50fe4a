// Prints what a warm acquire and release costs with a real driver's calls in it.
#include <stdio.h>
#include <time.h>

#include "resource.h"

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void report(const char *name, resource *subject, void *stream) {
  enum { ROUNDS = 20000, BATCHES = 5 };
  double best = 1e18;
  for (int batch = 0; batch < BATCHES; batch++) {
    const double start = now();
    for (int round = 0; round < ROUNDS; round++) USE(subject, ITEM, stream);
    const double each = (now() - start) / ROUNDS;
    if (each < best) best = each;
  }
  CHECK_EQ(stats_of(subject).acquires, ROUNDS * BATCHES);
  printf("%-20s %8.0f ns\n", name, best);
}

TEST(best_of_five_batches) {
  void *stream = new_stream(0);
  fx()->set_current_device(0);
  resource *pool = open_kind(FREE_POOL), without_reset;
  any_config config = pool->config;
  config.pool.reset = NULL;
  CHECK_OK(open_like(pool, &config, &without_reset));
  report("pool", &without_reset, stream);
  CHECK_OK(close_resource(&without_reset));
  report("pool with a reset", pool, stream);
  report("pool of one", open_kind(STREAM_WAITS_POOL), stream);
  report("plain lock", open_kind(PLAIN_LOCK), stream);
  report("stream-waits lock", open_kind(STREAM_WAITS_LOCK), stream);
  report("staging, 4 KiB", open_staging(0), stream);
  report("cache hit", open_kind(SHARED_CACHE), stream);
}
