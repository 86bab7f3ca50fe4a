// A cache of cuFFT plans by shape. Link cufft.
#ifndef GPULEASE_TAGS_CUFFT_HPP
#define GPULEASE_TAGS_CUFFT_HPP

#include <cufft.h>

#include <cstddef>
#include <gpulease/cache.hpp>
#include <utility>

namespace gpulease::tags {

/// The arguments of `cufftMakePlanMany64`: `{CUFFT_C2C, 2, {512, 512}}`. A layout whose `embed` is
/// all zeros is the contiguous one.
struct CufftShape {
  struct Layout {
    long long embed[3] = {};
    long long stride = 1;
    long long distance = 0;
  };

  cufftType type = CUFFT_C2C;
  int rank = 1;
  long long n[3] = {};
  long long batch = 1;
  Layout input = {};
  Layout output = {};
};

/// Owns a plan, and converts to its `cufftHandle`.
class CufftPlan {
 public:
  GPULEASE_DETAIL_LOCAL CufftPlan(CufftPlan &&other) noexcept
      : handle_(other.handle_), owned_(std::exchange(other.owned_, false)) {}
  GPULEASE_DETAIL_LOCAL ~CufftPlan() {
    if (owned_) static_cast<void>(cufftDestroy(handle_));
  }

  operator cufftHandle() const noexcept { return handle_; }

 private:
  friend class CufftPlans;
  explicit CufftPlan(cufftHandle handle) noexcept : handle_(handle) {}

  cufftHandle handle_;
  bool owned_ = true;
};

/// One plan per shape and context. A plan has one work area, so it has one holder at a time, and
/// a stream waits for the last one that used it. Discard a plan whose work area you replaced.
class CufftPlans {
 public:
  GPULEASE_DETAIL_LOCAL constexpr explicit CufftPlans(const char *tag,
                                                      size_t max_plans = 64) noexcept
      : cache_(tag, GPULEASE_BACKEND_CUDA, {max_plans, 0, CUFFT_ALLOC_FAILED}) {}

  /// The plan for `shape`, bound to `stream`.
  GPULEASE_DETAIL_LOCAL Result<Lease<CufftPlan &>> borrow(const CufftShape &shape,
                                                          cudaStream_t stream,
                                                          Timeout timeout = forever,
                                                          CallSite site = {}) {
    auto plan = cache_.acquire(
        shape, stream, [&] { return make(shape); }, timeout, site);
    if (!plan) return plan;
    void *const on = site.stream(GPULEASE_BACKEND_CUDA, stream);
    const int code = cufftSetStream(
        plan->get(), on == GPULEASE_NO_STREAM ? nullptr : static_cast<cudaStream_t>(on));
    if (code != 0) {
      static_cast<void>(plan->discard());
      return failure(code, "cuFFT plans: cufftSetStream failed");
    }
    return plan;
  }

  GPULEASE_DETAIL_LOCAL Result<Stats> stats() { return cache_.stats(); }
  /// Call it before the plugin is unloaded, while no other thread uses this object.
  GPULEASE_DETAIL_LOCAL Result<> close() { return cache_.close(); }

 private:
  GPULEASE_DETAIL_LOCAL static Result<CufftPlan> make(CufftShape shape) {
    if (shape.rank < 1 || shape.rank > 3)
      return failure(CUFFT_INVALID_SIZE, "a cuFFT shape's rank is 1, 2 or 3");
    cufftHandle handle{};
    if (const int code = cufftCreate(&handle)) return failure(code, "cufftCreate failed");
    CufftPlan plan(handle);
    // cuFFT ignores both layouts when either is null, so one alone would be silently lost.
    auto &in = shape.input;
    auto &out = shape.output;
    const bool embedded = in.embed[shape.rank - 1] != 0;
    if (embedded != (out.embed[shape.rank - 1] != 0))
      return failure(CUFFT_INVALID_VALUE, "a cuFFT shape needs both layouts or neither");
    size_t work_size = 0;
    const int code =
        cufftMakePlanMany64(handle, shape.rank, shape.n, embedded ? in.embed : nullptr, in.stride,
                            in.distance, embedded ? out.embed : nullptr, out.stride, out.distance,
                            shape.type, shape.batch, &work_size);
    if (code != 0) return failure(code, "cufftMakePlanMany64 failed");
    return plan;
  }

  ExclusiveCache<CufftShape, CufftPlan> cache_;
};

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_CUFFT_HPP
