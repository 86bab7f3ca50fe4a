// Faults that a live sanitizer must report. Where the faulty access is in Rust, only a library that
// was built with the sanitizer can notice it.
#include <stdlib.h>

#include "turns.h"

static void *volatile target;

static void write_in_c(void) { touch(target); }

static void write_in_rust(void) { CHECK_OK(gpulease_backend_open(GPULEASE_BACKEND_HOST, target)); }

// Until its first acquire the library orders all calls, on account of fork.
static void allocate_target(void) {
  target = calloc(1, sizeof(gpulease_backend *));
  use(lock_object(open_lock(GPULEASE_LOCK_PLAIN), target, GPULEASE_NO_STREAM), NULL);
  write_in_rust();
}

TEST(race_in_c) {
  allocate_target();
  take_turns(write_in_c, write_in_c);
}

TEST(race_in_rust) {
  allocate_target();
  take_turns(write_in_c, write_in_rust);
}

TEST(use_after_free_in_c) {
  allocate_target();
  free(target);
  write_in_c();
}

TEST(use_after_free_in_rust) {
  allocate_target();
  free(target);
  write_in_rust();
}

static void allocate_in_c(void) { target = malloc(1); }

static void allocate_in_rust(void) {
  char *report;
  CHECK_OK(gpulease_report(GPULEASE_REPORT_JSON, &report));
}

static void forget(void) { target = NULL; }

// These allocate on a thread that ends, so that no live stack or register holds the address.
TEST(leak_in_c) { take_turns(allocate_in_c, forget); }

TEST(leak_in_rust) { take_turns(allocate_in_rust, forget); }
