// A plugin as it was written for release 1.0. Every later library must run it unchanged.
#include <gpulease/gpulease.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect((condition), #condition, __LINE__)
#define OK(call) EXPECT((call) == GPULEASE_OK)

static void expect(int holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s is false; last error: %s\n", line, text, gpulease_last_error());
  exit(1);
}

typedef struct {
  int created, destroyed, bound, reset;
  gpulease_request request;
} record;

static int32_t create(void *user, const gpulease_request *request, void **value) {
  record *calls = user;
  EXPECT(request->struct_size >= sizeof *request);
  calls->request = *request;
  calls->created++;
  *value = calls;
  return request->key_size == 3 && memcmp(request->key, "bad", 3) == 0 ? 42 : 0;
}

static int32_t destroy(void *user, void *value) {
  ((record *)user)->destroyed += value == user;
  return 0;
}

static int32_t bind(void *user, void *value, void *stream) {
  ((record *)user)->bound += value == user && stream == ((record *)user)->request.stream;
  return 0;
}

static int32_t reset(void *user, void *value) {
  ((record *)user)->reset += value == user;
  return 0;
}

static void use_pool(gpulease_backend *host, void *stream) {
  record calls = {0};
  const gpulease_pool_config config = {.struct_size = sizeof config,
                                       .tag = "frozen.pool",
                                       .backend = host,
                                       .user = &calls,
                                       .create = create,
                                       .destroy = destroy,
                                       .bind = bind,
                                       .reset = reset,
                                       .max_handles = 1,
                                       .flags = GPULEASE_POOL_STREAM_WAITS};
  gpulease_pool *pool;
  gpulease_lease lease, other;
  OK(gpulease_pool_open(&config, &pool));
  OK(gpulease_pool_acquire(pool, stream, GPULEASE_FOREVER, &lease));
  EXPECT(lease.value == &calls);
  EXPECT(gpulease_pool_acquire(pool, stream, 0, &other) == GPULEASE_TIMEOUT);
  EXPECT(gpulease_pool_close(pool) == GPULEASE_BUSY);
  other = lease;
  OK(gpulease_release(&lease));
  EXPECT(gpulease_release(&other) == GPULEASE_STALE_LEASE);
  OK(gpulease_pool_acquire(pool, stream, 0, &lease));

  // A library whose statistics have grown must not write past the size that it was given.
  struct {
    gpulease_stats stats;
    uint64_t after;
  } out = {{.struct_size = sizeof out.stats}, UINT64_MAX};
  OK(gpulease_pool_stats(pool, &out.stats));
  EXPECT(out.stats.creates == 1 && out.stats.leases_out == 1 && out.after == UINT64_MAX);

  OK(gpulease_discard(&lease));
  OK(gpulease_pool_close(pool));
  EXPECT(calls.created == 1 && calls.bound == 1 && calls.reset == 1 && calls.destroyed == 1);
}

static void use_lock(gpulease_backend *host, void *stream) {
  const gpulease_lock_config config = {sizeof config, "frozen.lock", host, GPULEASE_LOCK_HOST_WAITS,
                                       0};
  gpulease_lock *lock;
  gpulease_lease lease;
  OK(gpulease_lock_open(&config, &lock));
  OK(gpulease_lock_acquire(lock, &config, stream, GPULEASE_FOREVER, &lease));
  OK(gpulease_host_stream_stall(stream));
  OK(gpulease_release(&lease));
  EXPECT(gpulease_lock_acquire(lock, &config, GPULEASE_NO_STREAM, 0, &lease) == GPULEASE_TIMEOUT);
  OK(gpulease_host_stream_resume(stream));
  OK(gpulease_lock_acquire(lock, &config, GPULEASE_NO_STREAM, GPULEASE_FOREVER, &lease));
  OK(gpulease_release(&lease));
  OK(gpulease_lock_close(lock));
}

static void use_staging(gpulease_backend *host, void *stream) {
  const gpulease_staging_config config = {sizeof config, "frozen.staging", host, 1 << 20};
  gpulease_staging *staging;
  gpulease_lease lease;
  char device[8] = {0};
  OK(gpulease_staging_open(&config, &staging));
  EXPECT(gpulease_staging_acquire(staging, 2 << 20, stream, 0, &lease) == GPULEASE_OUT_OF_MEMORY);
  OK(gpulease_staging_acquire(staging, 1000, stream, GPULEASE_FOREVER, &lease));
  EXPECT(lease.size >= 1000 && (uintptr_t)lease.value % 256 == 0);
  memcpy(lease.value, "payload", sizeof device);
  OK(gpulease_host_stream_copy(stream, device, lease.value, sizeof device));
  OK(gpulease_lease_wait(&lease, GPULEASE_FOREVER));
  EXPECT(strcmp(device, "payload") == 0);
  OK(gpulease_release(&lease));
  OK(gpulease_staging_close(staging));
}

static void use_cache(gpulease_backend *host, void *stream) {
  record calls = {0};
  const gpulease_cache_config config = {.struct_size = sizeof config,
                                        .tag = "frozen.cache",
                                        .backend = host,
                                        .user = &calls,
                                        .create = create,
                                        .destroy = destroy,
                                        .flags = GPULEASE_CACHE_EXCLUSIVE};
  gpulease_cache *cache;
  gpulease_lease lease;
  OK(gpulease_cache_open(&config, &cache));
  for (int round = 0; round < 2; round++) {
    OK(gpulease_cache_acquire(cache, "key", 3, &lease, stream, GPULEASE_FOREVER, &lease));
    OK(gpulease_release(&lease));
  }
  EXPECT(calls.created == 1 && calls.request.argument == &lease);
  EXPECT(gpulease_cache_acquire(cache, "bad", 3, NULL, stream, 0, &lease) ==
         GPULEASE_CALLBACK_FAILED);
  EXPECT(gpulease_last_error_code() == 42 && strstr(gpulease_last_error(), "frozen.cache"));
  OK(gpulease_cache_erase(cache, "key", 3));
  EXPECT(calls.destroyed == 1);
  OK(gpulease_cache_close(cache));
}

int main(void) {
  gpulease_backend *host;
  void *stream;
  OK(gpulease_check_version(GPULEASE_VERSION));
  OK(gpulease_backend_open(GPULEASE_BACKEND_HOST, &host));
  OK(gpulease_host_stream_create(0, &stream));
  use_pool(host, stream);
  use_lock(host, stream);
  use_staging(host, stream);
  use_cache(host, stream);
  OK(gpulease_stream_retire(host, stream));
  OK(gpulease_host_stream_destroy(stream));
  return 0;
}
