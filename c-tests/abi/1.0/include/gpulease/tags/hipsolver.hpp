// The tag for hipSOLVER. Link hipsolver.
#ifndef GPULEASE_TAGS_HIPSOLVER_HPP
#define GPULEASE_TAGS_HIPSOLVER_HPP

#include <hip/hip_runtime_api.h>
#include <hipsolver/hipsolver.h>

#include <gpulease/detail/tag.hpp>

namespace gpulease::tags {

struct Hipsolver : detail::LibraryTag<hipsolverHandle_t, hipStream_t, GPULEASE_BACKEND_HIP,
                                      hipsolverCreate, hipsolverDestroy, hipsolverSetStream> {
  static constexpr const char *name =
      GPULEASE_DETAIL_VERSIONED("hipsolver", hipsolverVersionMajor, hipsolverVersionMinor);
  static constexpr int32_t out_of_memory_code = HIPSOLVER_STATUS_ALLOC_FAILED;

  GPULEASE_DETAIL_LOCAL static int reset(hipsolverHandle_t handle, hipStream_t stream) {
    int code = rebind(hipsolverGetStream, handle, stream);
#if hipsolverVersionMajor * 100 + hipsolverVersionMinor >= 203
    const auto mode = detail::rocblas_allows_atomics<HIP_VERSION_MAJOR>()
                          ? HIPSOLVER_ALLOW_NON_DETERMINISTIC_RESULTS
                          : HIPSOLVER_DETERMINISTIC_RESULTS;
    if (!code) code = hipsolverSetDeterministicMode(handle, mode);
#endif
    return code;
  }
};

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_HIPSOLVER_HPP
