// Two threads that run one after the other, in an order that no sanitizer can see.
#ifndef GPULEASE_TESTS_TURNS_H
#define GPULEASE_TESTS_TURNS_H

#include "harness.h"

// Calls `first` on a new thread and then `second` on this one. Only the library can order them.
void take_turns(void (*first)(void), void (*second)(void));

// Adds one to an int. Reports name this function, which tells a true one from a false one.
void touch(void *counter);
int32_t touch_on_stream(void *counter);

// Resources on the host backend. A pool's or cache's values are ints on the heap, at first 0.
gpulease_lock *open_lock(uint32_t mode);
gpulease_pool *open_pool(uint32_t max_handles);
gpulease_cache *open_cache(uint64_t flags);
// It has room for one block of BLOCK_BYTES.
gpulease_staging *open_staging(void);
enum { BLOCK_BYTES = 4096 };

void *new_stream(void);

gpulease_lease lock_object(gpulease_lock *lock, const void *object, void *stream);
gpulease_lease borrow(gpulease_pool *pool, void *stream);
gpulease_lease take_block(gpulease_staging *staging, void *stream);
// If `counter` is not null, a build touches it.
gpulease_lease look_up(gpulease_cache *cache, char key, int *counter);

// Touches `counter`, or the lease's own value if that is null, and then releases the lease.
void use(gpulease_lease lease, int *counter);

#endif
