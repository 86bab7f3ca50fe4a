#include "allocations.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "harness.h"

static _Thread_local uint64_t count;

uint64_t library_allocations(void) { return count; }

#if TEST_SANITIZED

bool allocations_are_counted(void) { return false; }

#else

static _Thread_local void *library;

static void *module_of(const void *address) {
  Dl_info info;
  return dladdr(address, &info) == 0 ? NULL : info.dli_fbase;
}

bool allocations_are_counted(void) {
  library = module_of(gpulease_status_name(GPULEASE_OK));
  return true;
}

static void note(const void *caller) { count += library != NULL && module_of(caller) == library; }

// These four are all that Rust's allocator calls.
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t number, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) {
  note(__builtin_return_address(0));
  return __libc_malloc(size);
}

void *calloc(size_t number, size_t size) {
  note(__builtin_return_address(0));
  return __libc_calloc(number, size);
}

void *realloc(void *memory, size_t size) {
  note(__builtin_return_address(0));
  return __libc_realloc(memory, size);
}

int posix_memalign(void **memory, size_t alignment, size_t size) {
  note(__builtin_return_address(0));
  *memory = __libc_memalign(alignment, size);
  return *memory == NULL ? ENOMEM : 0;
}

#endif
