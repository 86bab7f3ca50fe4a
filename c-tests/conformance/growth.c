// Keys, streams and objects that are used once leave nothing behind that grows.
#include "resource.h"

enum { USES = 6000, BOUND = 64 };
// A cache entry stays warm for this many streams.
enum { WARM_STREAMS = 1024 };

TEST(keys_that_are_used_once_stay_within_the_bound) {
  void *stream = new_stream(0);
  const uint64_t flags[] = {0, GPULEASE_CACHE_EXCLUSIVE};
  for (int i = 0; i < 2; i++) {
    resource *cache = open_cache((gpulease_cache_config){.max_entries = BOUND, .flags = flags[i]});
    for (uint64_t key = 0; key < USES; key++) {
      USE_NOW(cache, key, stream);
      if (key % (BOUND / 2) == 0) finish_stream(stream);
      CHECK_LE(cache->alive, BOUND);
    }
    CHECK_LE(stats_of(cache).slots, 4 * BOUND);
    CHECK_EQ(cache->calls[CREATE], USES);
  }
}

TEST(keys_that_are_erased_or_fail_to_build_leave_nothing) {
  FOR_EACH(cache, CACHES) {
    for (uint64_t key = 0; key < USES; key += 2) {
      USE_NOW(cache, key, NO_STREAM);
      CHECK_OK(erase(cache, key));
      cache->fail_next[CREATE] = 1;
      CHECK_REFUSED(cache, key + 1, NO_STREAM, 0, GPULEASE_CALLBACK_FAILED);
    }
    CHECK_EQ(stats_of(cache).values + stats_of(cache).slots, 0);
  }
}

TEST(objects_that_are_locked_once_cost_bounded_memory) {
  enum { REMEMBERED = 4096 };
  void *stream = new_stream(0);
  FOR_EACH(lock, LOCKS) {
    for (uint64_t object = 0; object < 2 * USES; object++) {
      USE_NOW(lock, 16 * object, stream);
      if (object % 64 == 0) finish_stream(stream);
    }
    CHECK_LE(stats_of(lock).values, REMEMBERED);
    CHECK_LE(stats_of(lock).slots, REMEMBERED);
  }
}

TEST(a_fenced_or_held_object_is_remembered_however_many_others_pass) {
  void *stream = new_stream(0);
  resource *lock = open_kind(HOST_WAITS_LOCK);
  stalled_use use = use_and_stall(lock, 1, stream);
  gpulease_lease held = TAKE(lock, 2, NO_STREAM);
  for (uint64_t object = 1; object < 2 * USES; object++) USE_NOW(lock, 16 * object, NO_STREAM);
  CHECK_MUST_WAIT(lock, 1, NO_STREAM);
  CHECK_MUST_WAIT(lock, 2, NO_STREAM);
  give_back(held);
  fx()->resume(use.stall);
}

static void pass_streams_through(resource *const *subjects, int count, bool retires) {
  for (int i = 0; i < USES; i++) {
    void *stream = fx()->stream_create(0);
    for (int j = 0; j < count; j++) USE(subjects[j], ITEM, stream);
    if (retires) retire_stream(stream);
    if (!retires) finish_stream(stream);
    fx()->stream_destroy(stream);
  }
  for (int j = 0; j < count; j++) {
    test_note("%s", subjects[j]->tag);
    CHECK_LE(stats_of(subjects[j]).values, retires ? 1 : BOUND);
    CHECK_LE(stats_of(subjects[j]).slots, retires ? BOUND : WARM_STREAMS);
  }
  CHECK_LE(driver_counts().events_alive, retires ? 16 * BOUND : 6 * WARM_STREAMS);
}

TEST(streams_that_are_used_once_and_retired_leave_nothing) {
  resource *subjects[] = {open_kind(FREE_POOL), open_kind(SHARED_CACHE), open_staging(0)};
  pass_streams_through(subjects, 3, true);
}

TEST(streams_that_are_used_once_and_never_retired_stay_within_the_bound) {
  NEEDS_OPTIONAL_RETIRE();
  resource *subjects[] = {open_pool((gpulease_pool_config){.max_handles = BOUND}),
                          open_kind(SHARED_CACHE), open_kind(BOUNDED_CACHE), open_staging(0)};
  pass_streams_through(subjects, 4, false);
}
