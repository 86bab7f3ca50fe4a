// The next lease is ordered after the last holder, and after the last holder's device work.
#include "resource.h"

TEST(a_second_lease_waits_for_the_holder) {
  void *first = new_stream(0), *second = new_stream(0);
  FOR_EACH(subject, ONE_HOLDER) {
    gpulease_lease held = TAKE(subject, ITEM, first);
    CHECK_MUST_WAIT(subject, ITEM, first);
    CHECK_MUST_WAIT(subject, ITEM, second);
    asker waiter;
    ask_and_block(&waiter, subject, ITEM, second);
    void *value = give_back(held);
    CHECK_EQ(answer_and_release(&waiter), value);
  }
}

TEST(the_host_waits_for_the_fence) {
  void *first = new_stream(0), *second = new_stream(0);
  FOR_EACH(subject, HOST_WAITERS) {
    stalled_use use = use_and_stall(subject, ITEM, first);
    CHECK_MUST_WAIT(subject, ITEM, second);
    asker waiter;
    ask_and_block(&waiter, subject, ITEM, second);
    fx()->resume(use.stall);
    CHECK_EQ(answer_and_release(&waiter), use.value);
    CHECK(job_is_done(use.work));
  }
}

TEST(memory_that_the_cpu_writes_waits_for_the_fence_on_the_same_stream_too) {
  void *stream = new_stream(0);
  FOR_EACH(subject, HOST_WAITS_LOCK | STAGING) {
    stalled_use use = use_and_stall(subject, ITEM, stream);
    CHECK_MUST_WAIT(subject, ITEM, stream);
    fx()->resume(use.stall);
    USE(subject, ITEM, stream);
    CHECK(job_is_done(use.work));
  }
}

TEST(no_stream_waits_on_the_host_for_a_fenced_object) {
  void *stream = new_stream(0);
  FOR_EACH(subject, STREAM_WAITS_LOCK | HOST_WAITS_LOCK | STAGING) {
    stalled_use use = use_and_stall(subject, ITEM, stream);
    asker waiter;
    ask_and_block(&waiter, subject, ITEM, NO_STREAM);
    fx()->resume(use.stall);
    answer_and_release(&waiter);
    CHECK(job_is_done(use.work));
  }
}

TEST(the_next_stream_waits_for_the_fence_and_the_host_does_not) {
  void *first = new_stream(0), *second = new_stream(0);
  FOR_EACH(subject, STREAM_WAITERS) {
    stalled_use use = use_and_stall(subject, ITEM, first);
    CHECK_EQ(USE_NOW(subject, ITEM, second), use.value);
    CHECK(stream_waits_for(second, use.stall));
    CHECK(job_is_done(use.work));
  }
}

TEST(a_third_stream_waits_for_the_first_through_the_second) {
  void *streams[] = {new_stream(0), new_stream(0), new_stream(0)};
  FOR_EACH(subject, STREAM_WAITERS) {
    stalled_use use = use_and_stall(subject, ITEM, streams[0]);
    USE_NOW(subject, ITEM, streams[1]);
    USE_NOW(subject, ITEM, streams[2]);
    CHECK(stream_waits_for(streams[2], use.stall));
  }
}

TEST(a_fence_covers_the_latest_use_on_its_stream) {
  void *first = new_stream(0), *second = new_stream(0);
  FOR_EACH(subject, HOST_WAITERS | STREAM_WAITERS) {
    USE(subject, ITEM, first);
    finish_stream(first);
    stalled_use use = use_and_stall(subject, ITEM, first);
    if (kind & HOST_WAITERS) {
      CHECK_MUST_WAIT(subject, ITEM, second);
      fx()->resume(use.stall);
    } else {
      USE_NOW(subject, ITEM, second);
      CHECK(stream_waits_for(second, use.stall));
    }
  }
}

TEST(of_two_pending_fences_on_one_stream_the_later_counts) {
  void *stream = new_stream(0);
  resource *lock = open_kind(STREAM_WAITS_LOCK);
  stalled_use earlier = use_and_stall(lock, ITEM, stream);
  stalled_use later = use_and_stall(lock, ITEM, stream);
  fx()->resume(earlier.stall);
  CHECK_REFUSED(lock, ITEM, NO_STREAM, 20 * MILLISECOND, GPULEASE_TIMEOUT);
  fx()->resume(later.stall);
}

TEST(a_fence_does_not_cover_work_queued_after_the_release) {
  void *first = new_stream(0), *second = new_stream(0);
  FOR_EACH(subject, HOST_WAITERS | STREAM_WAITERS) {
    USE(subject, ITEM, first);
    void *stall = fx()->stall(first);
    USE(subject, ITEM, second);
    queue_job(second);
    finish_stream(second);
    fx()->resume(stall);
  }
}

TEST(a_timeout_ends_a_wait_for_a_holder) {
  void *stream = new_stream(0);
  FOR_EACH(subject, ONE_HOLDER) {
    gpulease_lease held = TAKE(subject, ITEM, stream);
    CHECK_REFUSED(subject, ITEM, stream, MILLISECOND, GPULEASE_TIMEOUT);
    CHECK_EQ(gpulease_last_error_code(), 0);
    give_back(held);
    USE(subject, ITEM, stream);
  }
}

TEST(a_timeout_ends_a_wait_for_a_fence_and_leaves_the_fence_in_force) {
  void *first = new_stream(0), *second = new_stream(0);
  FOR_EACH(subject, HOST_WAITERS) {
    stalled_use use = use_and_stall(subject, ITEM, first);
    CHECK_REFUSED(subject, ITEM, second, MILLISECOND, GPULEASE_TIMEOUT);
    CHECK_MUST_WAIT(subject, ITEM, second);
    fx()->resume(use.stall);
    finish_stream(first);
    USE_NOW(subject, ITEM, second);
  }
}

static void take_with_longest_timeout(void *subject) {
  give_back(take_at(__FILE__, __LINE__, subject, ITEM, NO_STREAM, INT64_MAX));
}

TEST(the_longest_timeout_waits) {
  FOR_EACH(subject, ONE_HOLDER) {
    gpulease_lease held = TAKE(subject, ITEM, NO_STREAM);
    test_thread *waiter = thread_start(take_with_longest_timeout, subject);
    CHECK(thread_blocks(waiter));
    give_back(held);
    thread_join(waiter);
  }
}

static void pass_the_lease_on(void *subject) { USE(subject, ITEM, NO_STREAM); }

TEST(every_waiter_gets_its_turn) {
  enum { WAITERS = 8 };
  FOR_EACH(subject, ONE_HOLDER) {
    gpulease_lease held = TAKE(subject, ITEM, NO_STREAM);
    test_thread *waiters[WAITERS];
    for (int i = 0; i < WAITERS; i++) waiters[i] = thread_start(pass_the_lease_on, subject);
    for (int i = 0; i < WAITERS; i++) CHECK(thread_blocks(waiters[i]));
    give_back(held);
    for (int i = 0; i < WAITERS; i++) thread_join(waiters[i]);
    CHECK_EQ(stats_of(subject).acquires, WAITERS + 1);
  }
}
