#include "turns.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static void (*first_turn)(void);
static atomic_int turns_taken;

static void await_turns(int count) {
  while (atomic_load_explicit(&turns_taken, memory_order_relaxed) < count) sched_yield();
}

static void end_turn(void) { atomic_fetch_add_explicit(&turns_taken, 1, memory_order_relaxed); }

// The thread outlives the second turn, so that the sanitizer still has its history.
static void *take_first_turn(void *unused) {
  first_turn();
  end_turn();
  await_turns(2);
  return unused;
}

void take_turns(void (*first)(void), void (*second)(void)) {
  pthread_t thread;
  first_turn = first;
  CHECK_EQ(pthread_create(&thread, NULL, take_first_turn, NULL), 0);
  await_turns(1);
  second();
  end_turn();
  CHECK_EQ(pthread_join(thread, NULL), 0);
}

__attribute__((noinline)) void touch(void *counter) { ++*(int *)counter; }

int32_t touch_on_stream(void *counter) {
  touch(counter);
  return 0;
}

static int32_t create(void *user, const gpulease_request *request, void **value) {
  (void)user;
  if (request->argument != NULL) touch(request->argument);
  *value = calloc(1, sizeof(int));
  return *value == NULL;
}

static int32_t destroy(void *user, void *value) {
  (void)user;
  free(value);
  return 0;
}

gpulease_lock *open_lock(uint32_t mode) {
  const gpulease_lock_config config = {.struct_size = sizeof config, .tag = "turns", .mode = mode};
  gpulease_lock *lock;
  CHECK_OK(gpulease_lock_open(&config, &lock));
  return lock;
}

gpulease_pool *open_pool(uint32_t max_handles) {
  const gpulease_pool_config config = {.struct_size = sizeof config,
                                       .tag = "turns",
                                       .create = create,
                                       .destroy = destroy,
                                       .max_handles = max_handles};
  gpulease_pool *pool;
  CHECK_OK(gpulease_pool_open(&config, &pool));
  return pool;
}

gpulease_cache *open_cache(uint64_t flags) {
  const gpulease_cache_config config = {.struct_size = sizeof config,
                                        .tag = "turns",
                                        .create = create,
                                        .destroy = destroy,
                                        .flags = flags};
  gpulease_cache *cache;
  CHECK_OK(gpulease_cache_open(&config, &cache));
  return cache;
}

gpulease_staging *open_staging(void) {
  const gpulease_staging_config config = {
      .struct_size = sizeof config, .tag = "turns", .max_bytes = BLOCK_BYTES};
  gpulease_staging *staging;
  CHECK_OK(gpulease_staging_open(&config, &staging));
  return staging;
}

void *new_stream(void) {
  void *stream;
  CHECK_OK(gpulease_host_stream_create(0, &stream));
  return stream;
}

gpulease_lease lock_object(gpulease_lock *lock, const void *object, void *stream) {
  gpulease_lease lease;
  CHECK_OK(gpulease_lock_acquire(lock, object, stream, GPULEASE_FOREVER, &lease));
  return lease;
}

gpulease_lease borrow(gpulease_pool *pool, void *stream) {
  gpulease_lease lease;
  CHECK_OK(gpulease_pool_acquire(pool, stream, GPULEASE_FOREVER, &lease));
  return lease;
}

gpulease_lease take_block(gpulease_staging *staging, void *stream) {
  gpulease_lease lease;
  CHECK_OK(gpulease_staging_acquire(staging, BLOCK_BYTES, stream, GPULEASE_FOREVER, &lease));
  return lease;
}

gpulease_lease look_up(gpulease_cache *cache, char key, int *counter) {
  gpulease_lease lease;
  CHECK_OK(gpulease_cache_acquire(cache, &key, 1, counter, GPULEASE_NO_STREAM, GPULEASE_FOREVER,
                                  &lease));
  return lease;
}

void use(gpulease_lease lease, int *counter) {
  touch(counter != NULL ? counter : lease.value);
  CHECK_OK(gpulease_release(&lease));
}
