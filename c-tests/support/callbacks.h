// The callbacks of a test's pools and caches. `user` is the resource.
#ifndef GPULEASE_TESTS_CALLBACKS_H
#define GPULEASE_TESTS_CALLBACKS_H

#include "resource.h"

int32_t create_thing(void *user, const gpulease_request *request, void **value);
int32_t destroy_thing(void *user, void *value);
int32_t bind_thing(void *user, void *value, void *stream);
int32_t reset_thing(void *user, void *value);

#endif
