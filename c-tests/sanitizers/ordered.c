// Correct plugins in which only a lease orders two threads. No sanitizer may report them.
#include "turns.h"

static gpulease_lock *lock;
static gpulease_pool *pool;
static gpulease_cache *cache;
static gpulease_staging *staging;
static void *streams[2];
static int counter;

static void count_under_lock(void) { use(lock_object(lock, &counter, GPULEASE_NO_STREAM), NULL); }

TEST(a_lock_orders_its_holders) {
  lock = open_lock(GPULEASE_LOCK_PLAIN);
  take_turns(count_under_lock, count_under_lock);
  CHECK_EQ(counter, 2);
}

static void count_on(void *stream) {
  gpulease_lease lease = lock_object(lock, &counter, stream);
  CHECK_OK(gpulease_host_stream_enqueue(stream, touch_on_stream, &counter));
  CHECK_OK(gpulease_release(&lease));
}
static void count_on_first_stream(void) { count_on(streams[0]); }
static void count_on_second_stream(void) { count_on(streams[1]); }

TEST(a_fence_orders_two_streams) {
  lock = open_lock(GPULEASE_LOCK_STREAM_WAITS);
  streams[0] = new_stream();
  streams[1] = new_stream();
  take_turns(count_on_first_stream, count_on_second_stream);
  CHECK_OK(gpulease_host_stream_synchronize(streams[1], GPULEASE_FOREVER));
  CHECK_EQ(counter, 2);
}

TEST(a_fence_orders_a_stream_and_the_cpu) {
  lock = open_lock(GPULEASE_LOCK_HOST_WAITS);
  streams[0] = new_stream();
  take_turns(count_on_first_stream, count_under_lock);
  CHECK_EQ(counter, 2);
}

static void count_in_handle(void) { use(borrow(pool, streams[0]), NULL); }

static void check_one_handle_passes_between_threads(uint32_t max_handles) {
  pool = open_pool(max_handles);
  streams[0] = new_stream();
  take_turns(count_in_handle, count_in_handle);
  gpulease_lease lease = borrow(pool, streams[0]);
  CHECK_EQ(*(int *)lease.value, 2);
  CHECK_OK(gpulease_release(&lease));
}

TEST(a_pool_orders_the_borrowers_of_a_handle) { check_one_handle_passes_between_threads(0); }

TEST(a_capped_pool_orders_the_borrowers_of_a_handle) { check_one_handle_passes_between_threads(1); }

static void close_pool(void) { CHECK_OK(gpulease_pool_close(pool)); }

TEST(a_handle_is_destroyed_after_its_last_use) {
  pool = open_pool(0);
  take_turns(count_in_handle, close_pool);
}

static void upload_next_count(void) {
  static int uploads;
  gpulease_lease block = take_block(staging, streams[0]);
  *(int *)block.value = ++uploads;
  CHECK_OK(gpulease_host_stream_copy(streams[0], &counter, block.value, sizeof counter));
  CHECK_OK(gpulease_release(&block));
}

TEST(staging_orders_an_upload_and_the_next_writer) {
  staging = open_staging();
  streams[0] = new_stream();
  take_turns(upload_next_count, upload_next_count);
  CHECK_OK(gpulease_host_stream_synchronize(streams[0], GPULEASE_FOREVER));
  CHECK_EQ(counter, 2);
}

static void count_in_block(void) { use(take_block(staging, GPULEASE_NO_STREAM), NULL); }

TEST(staging_orders_writers_that_use_no_stream) {
  staging = open_staging();
  take_turns(count_in_block, count_in_block);
}

static void read_what_was_built(void) {
  gpulease_lease lease = look_up(cache, 'k', &counter);
  CHECK_EQ(*(int *)lease.value, 0);
  CHECK_EQ(counter, 1);
  CHECK_OK(gpulease_release(&lease));
}

TEST(a_cache_orders_a_build_and_its_readers) {
  cache = open_cache(0);
  take_turns(read_what_was_built, read_what_was_built);
}

static void erase(void) { CHECK_OK(gpulease_cache_erase(cache, "k", 1)); }

TEST(a_value_is_destroyed_after_its_last_reader) {
  cache = open_cache(0);
  read_what_was_built();
  take_turns(read_what_was_built, erase);
}

static void count_in_entry(void) { use(look_up(cache, 'k', NULL), NULL); }

TEST(an_exclusive_cache_orders_the_holders_of_an_entry) {
  cache = open_cache(GPULEASE_CACHE_EXCLUSIVE);
  take_turns(count_in_entry, count_in_entry);
}

static void open_and_count(void) {
  gpulease_lock *own = open_lock(GPULEASE_LOCK_PLAIN);
  use(lock_object(own, &counter, GPULEASE_NO_STREAM), NULL);
}

TEST(two_opens_of_a_lock_order_their_holders) {
  take_turns(open_and_count, open_and_count);
  CHECK_EQ(counter, 2);
}
