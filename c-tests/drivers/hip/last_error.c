// HIP has one last error for each thread, and a plugin checks it after its launches. The library
// makes calls that fail in the ordinary course of things, and those must not show there.
#include "../gpu/graphs.h"

static uint64_t peeks(void) { return has_standin() ? standin()->calls("hipPeekAtLastError") : 0; }

// Returns how often the library looked at the last error meanwhile.
static uint64_t poll_a_pending_fence(void) {
  void *first = new_stream(0), *second = new_stream(0);
  resource *lock = open_kind(HOST_WAITS_LOCK);
  stalled_use use = use_and_stall(lock, ITEM, first);
  const uint64_t before = peeks();
  CHECK_MUST_WAIT(lock, ITEM, second);
  const uint64_t looks = peeks() - before;
  CHECK_GPU(hipGetLastError());
  fx()->resume(use.stall);
  return looks;
}

TEST(a_pending_fence_leaves_no_error) { poll_a_pending_fence(); }

TEST(on_rocm_7_a_pending_fence_is_no_error_so_the_library_does_not_look_for_one) {
  act_as(STANDIN_ROCM_7_2_1);
  CHECK_EQ(poll_a_pending_fence(), 0);
}

TEST(a_runtime_that_does_not_tell_its_version_leaves_no_error) {
  act_as(STANDIN_UNKNOWN_VERSION);
  poll_a_pending_fence();
}

TEST(a_failure_that_the_library_reports_is_not_left_behind_as_well) {
  NEEDS(limit_pinned);
  void *stream = new_stream(0);
  resource *staging = open_staging(0);
  fx()->limit_pinned(0);
  CHECK_REFUSED(staging, MIB, stream, 0, GPULEASE_OUT_OF_MEMORY);
  CHECK_GPU(hipGetLastError());
}

// The allocation of a whole chunk fails, and a smaller one succeeds.
static void stage_after_one_failure(resource *staging, void *stream) {
  standin()->fail_call("hipHostMalloc", 1, GPU_OUT_OF_MEMORY);
  USE(staging, ITEM, stream);
  CHECK(standin()->fail_call(NULL, 0, 0));
}

TEST(a_failure_that_the_library_gets_over_leaves_no_error) {
  NEEDS_STANDIN("it makes an allocation fail");
  stage_after_one_failure(open_staging(0), new_stream(0));
  CHECK_GPU(hipGetLastError());
}

// Before ROCm 7 every call overwrites it, so a plugin has to check at once.
TEST(on_rocm_7_the_plugins_unread_error_is_not_cleared) {
  act_as(STANDIN_ROCM_7_2_1);
  void *first = new_stream(0), *second = new_stream(0);
  resource *lock = open_kind(HOST_WAITS_LOCK);
  stalled_use use = use_and_stall(lock, ITEM, first);
  const hipError_t own = hipSetDevice(-1);
  CHECK_NE(own, hipSuccess);
  CHECK_MUST_WAIT(lock, ITEM, second);
  CHECK_EQ(hipPeekAtLastError(), own);
  // No call puts a code back, but the plugin's check must still fail.
  stage_after_one_failure(open_staging(0), second);
  CHECK_NE(hipGetLastError(), hipSuccess);
  fx()->resume(use.stall);
}

TEST(on_rocm_7_a_refused_release_does_not_clear_the_plugins_unread_error_in_silence) {
  act_as(STANDIN_ROCM_7_2_1);
  void *stream = new_stream(0);
  resource *lock = open_kind(STREAM_WAITS_LOCK);
  for (int i = 0; i < 5; i++) USE(lock, ITEM, stream);
  gpulease_lease lease = TAKE(lock, ITEM, stream);
  CHECK_NE(hipSetDevice(-1), hipSuccess);
  standin()->fail_call("hipEventRecord", 1, GPU_UNKNOWN);
  CHECK_STATUS(gpulease_release(&lease), GPULEASE_DRIVER_FAILED);
}
