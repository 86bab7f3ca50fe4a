#include "child.h"

static void use_on_a_stream(void *subject) {
  void *stream = new_stream(0);
  stalled_use use = use_and_stall(subject, ITEM, stream);
  fx()->resume(use.stall);
  USE(subject, ITEM, stream);
  CHECK_OK(close_resource(subject));
}

TEST(a_child_forked_before_the_first_acquire_can_use_what_was_opened) {
  FOR_EACH(subject, ALL_KINDS) CHECK_EQ(status_of_child(use_on_a_stream, subject), 0);
}

static void expect_refusals(void *subject) {
  gpulease_lease lease;
  CHECK_STATUS(acquire(subject, ITEM, NO_STREAM, FOREVER, &lease), GPULEASE_FORKED);
  CHECK(is_zeroed(&lease));
  CHECK_MESSAGE("fork");
  CHECK_STATUS(gpulease_trim(NULL, NO_STREAM), GPULEASE_FORKED);
  CHECK_STATUS(close_resource(subject), GPULEASE_FORKED);
}

TEST(a_child_forked_later_is_refused_and_the_parent_goes_on) {
  FOR_EACH(subject, ALL_KINDS) {
    USE(subject, ITEM, NO_STREAM);
    CHECK_EQ(status_of_child(expect_refusals, subject), 0);
    USE(subject, ITEM, NO_STREAM);
  }
}

static void expect_no_release(void *lease) {
  CHECK_STATUS(gpulease_release(lease), GPULEASE_FORKED);
}

TEST(a_child_does_not_hang_on_what_other_threads_held_and_waited_for) {
  FOR_EACH(subject, ONE_HOLDER) {
    asker holder, waiter;
    ask(&holder, subject, ITEM, NO_STREAM);
    CHECK_OK(answer(&holder));
    ask_and_block(&waiter, subject, ITEM, NO_STREAM);
    CHECK_EQ(status_of_child(expect_refusals, subject), 0);
    CHECK_EQ(status_of_child(expect_no_release, &holder.lease), 0);
    give_back(holder.lease);
    answer_and_release(&waiter);
  }
}

static atomic_bool stop;

static void open_and_close(void *unused) {
  (void)unused;
  const gpulease_lock_config config = {.struct_size = sizeof config, .tag = "early"};
  do {
    gpulease_lock *lock;
    CHECK_OK(gpulease_lock_open(&config, &lock));
    CHECK_OK(gpulease_lock_close(lock));
  } while (!stop);
}

static void open_once(void *unused) {
  stop = true;
  open_and_close(unused);
}

TEST(an_early_child_inherits_no_lock_from_a_thread_that_is_opening) {
  test_thread *opener = thread_start(open_and_close, NULL);
  for (int i = 0; i < 100; i++) CHECK_EQ(status_of_child(open_once, NULL), 0);
  stop = true;
  thread_join(opener);
}
