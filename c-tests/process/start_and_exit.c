// Calls before main, after it, and as threads end.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "child.h"

enum { OWN_CODE = 42, CALLBACK_RAN = 43 };

static gpulease_status lock_and_unlock(void) {
  const gpulease_lock_config config = {.struct_size = sizeof config, .tag = "any time"};
  gpulease_lock *lock;
  gpulease_lease lease;
  gpulease_status status = gpulease_lock_open(&config, &lock);
  if (status != GPULEASE_OK) return status;
  status = gpulease_lock_acquire(lock, &config, NO_STREAM, 0, &lease);
  // A failure needs the thread's last error, which may have been destroyed by now.
  CHECK_STATUS(gpulease_lock_close(lock), GPULEASE_BUSY);
  CHECK_MESSAGE("any time");
  CHECK_OK(gpulease_release(&lease));
  CHECK_OK(gpulease_lock_close(lock));
  return status;
}

static gpulease_status before_main = -1;

// Only for its own test: an acquire here would change what the tests of fork see.
__attribute__((constructor)) static void construct(int argc, char **argv) {
  if (argc == 3 && strstr(argv[2], "static_constructor") != NULL) before_main = lock_and_unlock();
}

TEST(a_static_constructor_can_call_the_library) { CHECK_OK(before_main); }

static void end_with_own_code(void) { _exit(lock_and_unlock() == GPULEASE_OK ? OWN_CODE : 1); }

static void exit_through_a_handler(void *unused) {
  (void)unused;
  atexit(end_with_own_code);
  CHECK_OK(lock_and_unlock());
  exit(0);
}

TEST(an_exit_handler_can_call_the_library) {
  CHECK_EQ(status_of_child(exit_through_a_handler, NULL), OWN_CODE);
}

static pthread_key_t key;

// Setting the key again has it run in every round of destructors.
static void at_thread_exit(void *runs) {
  CHECK_OK(lock_and_unlock());
  if (++*(int *)runs < 3) pthread_setspecific(key, runs);
}

static void use_and_end(void *runs) {
  CHECK_OK(lock_and_unlock());
  pthread_setspecific(key, runs);
}

TEST(a_thread_local_destructor_can_call_the_library) {
  int runs = 0;
  CHECK_EQ(pthread_key_create(&key, at_thread_exit), 0);
  thread_join(thread_start(use_and_end, &runs));
  CHECK_EQ(runs, 3);
}

static int32_t forbid(callback_kind kind, thing *value) {
  (void)kind, (void)value;
  _exit(CALLBACK_RAN);
}

static void spin(void *lock) {
  for (;;) USE(lock, ITEM, NO_STREAM);
}

static void exit_in_full_flight(void *unused) {
  (void)unused;
  static asker waiters[16];
  size_t count = 0;
  void *stream = new_stream(0);
  fx()->stall(stream);
  FOR_EACH(subject, ALL_KINDS) {
    USE(subject, OTHER_ITEM, kind & (STAGING | POOLS) ? NO_STREAM : stream);
    TAKE(subject, ITEM, NO_STREAM);
    if (kind & ONE_HOLDER) ask_and_block(&waiters[count++], subject, ITEM, NO_STREAM);
    subject->hook = forbid;
  }
  thread_start(spin, open_kind(PLAIN_LOCK));
  exit(OWN_CODE);
}

TEST_MARKED(exit_with_leases_out_and_threads_running_keeps_its_code_and_runs_no_callback,
            TEST_MISUSES | TEST_LEAKS) {
  CHECK_EQ(status_of_child(exit_in_full_flight, NULL), OWN_CODE);
}

static int32_t exit_in_create(callback_kind kind, thing *value) {
  if (kind == CREATE) exit(OWN_CODE);
  return forbid(kind, value);
}

static void create_and_exit(void *subject) {
  USE(subject, ITEM, new_stream(0));
  ((resource *)subject)->hook = exit_in_create;
  USE(subject, OTHER_ITEM, new_stream(1));
}

TEST_MARKED(a_create_callback_can_call_exit, TEST_LEAKS) {
  FOR_EACH(subject, POOLS | SHARED_CACHE)
  CHECK_EQ(status_of_child(create_and_exit, subject), OWN_CODE);
}
