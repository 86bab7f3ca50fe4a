// The drop-ins for jaxlib's pool, used as its call sites use that. ADAPTER_XLA chooses the adapter.
#include "support.hpp"

#ifdef ADAPTER_XLA
#include <gpulease/xla.hpp>
using Code = xla::ffi::ErrorCode;
using HandlePool = gpulease::XlaPool<Fake>;
static auto convert(const gpulease::Error &error) { return gpulease::to_xla(error); }
static Code code_of(const xla::ffi::Error &error) { return *error.errc(); }
template <class T>
static xla::ffi::Error failure_of(const xla::ffi::ErrorOr<T> &result) {
  return result.error();
}
#else
#include <gpulease/absl.hpp>
using Code = absl::StatusCode;
using HandlePool = gpulease::AbslPool<Fake>;
static auto convert(const gpulease::Error &error) { return gpulease::to_absl(error); }
static Code code_of(const absl::Status &status) { return status.code(); }
template <class T>
static absl::Status failure_of(const absl::StatusOr<T> &result) {
  return result.status();
}
#endif

static_assert(!std::is_copy_constructible_v<HandlePool::Handle>);

TEST(a_borrowed_handle_moves_into_an_empty_guard_and_goes_back_at_scope_exit) {
  const auto stream = new_stream();
  for (void *on : {stream.get(), static_cast<void *>(nullptr), stream.get()}) {
    HandlePool::Handle handle;
    auto borrowed = HandlePool::Borrow(on);
    handle = std::move(borrowed.value());
    CHECK_EQ(handle.get()->stream, on);
    CHECK_EQ(HandlePool::stats()->leases_out, 1);
  }
  CHECK_EQ(HandlePool::stats()->leases_out, 0);
  CHECK_EQ(Fake::created, 2);
}

TEST(a_failure_has_the_tag_and_the_vendors_code) {
  Fake::create_code = 1234;
  const auto failure = failure_of(HandlePool::Borrow(nullptr));
  CHECK(code_of(failure) == Code::kInternal);
  const std::string message(failure.message());
  CHECK_CONTAINS(message, "test.fake");
  CHECK_CONTAINS(message, "code 1234");
}

TEST(each_status_has_its_matching_code) {
  const auto code = [](gpulease_status status) { return code_of(convert({status, 0, "why"})); };
  CHECK(code(GPULEASE_INVALID_ARGUMENT) == Code::kInvalidArgument);
  CHECK(code(GPULEASE_TIMEOUT) == Code::kDeadlineExceeded);
  CHECK(code(GPULEASE_OUT_OF_MEMORY) == Code::kResourceExhausted);
  CHECK(code(GPULEASE_UNAVAILABLE) == Code::kUnavailable);
  CHECK(code(GPULEASE_CAPTURING) == Code::kFailedPrecondition);
  for (int status = 1; status <= GPULEASE_INTERNAL; status++) CHECK(code(status) != Code::kUnknown);
  CHECK(code(GPULEASE_INTERNAL + 100) == Code::kUnknown);
}

#ifdef ADAPTER_XLA
TEST(dimensions_as_a_key_are_compared_by_value) {
  using Dimensions = xla::ffi::AnyBuffer::Dimensions;
  static gpulease::Cache<Dimensions, int64_t> alone("test.shapes");
  static gpulease::Cache<std::pair<int, Dimensions>, int64_t> paired("test.typed-shapes");
  int64_t shape[] = {4, 4};
  for (const int64_t rows : {4, 100}) {
    shape[0] = rows;
    const auto first = alone.acquire({shape, 2}, nullptr, [&] { return rows; });
    const auto second = paired.acquire({1, {shape, 2}}, nullptr, [&] { return rows; });
    CHECK_EQ(first->get(), rows);
    CHECK_EQ(second->get(), rows);
  }
}
#endif
