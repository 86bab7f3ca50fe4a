// Counts what the library takes from the heap, apart from what the driver and the test take.
#ifndef GPULEASE_TESTS_ALLOCATIONS_H
#define GPULEASE_TESTS_ALLOCATIONS_H

#include <stdbool.h>
#include <stdint.h>

// Starts the counting, if it can be done in this build.
bool allocations_are_counted(void);
// How many allocations the library has made on this thread since then.
uint64_t library_allocations(void);

#endif
