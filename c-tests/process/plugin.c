// A plugin whose callbacks count what they destroy in the program's memory.
#include <gpulease/gpulease.h>

static gpulease_pool *pool;

static int32_t create(void *destroyed, const gpulease_request *request, void **value) {
  (void)request;
  *value = destroyed;
  return 0;
}

static int32_t destroy(void *user, void *destroyed) {
  (void)user;
  ++*(int *)destroyed;
  return 0;
}

gpulease_status plugin_use(int *destroyed) {
  const gpulease_pool_config config = {.struct_size = sizeof config,
                                       .tag = "plugin",
                                       .user = destroyed,
                                       .create = create,
                                       .destroy = destroy};
  gpulease_lease lease;
  gpulease_status status = pool != NULL ? GPULEASE_OK : gpulease_pool_open(&config, &pool);
  if (status == GPULEASE_OK) status = gpulease_pool_acquire(pool, NULL, 0, &lease);
  return status == GPULEASE_OK ? gpulease_release(&lease) : status;
}

gpulease_status plugin_close(int *unused) {
  (void)unused;
  gpulease_pool *closing = pool;
  pool = NULL;
  return gpulease_pool_close(closing);
}
