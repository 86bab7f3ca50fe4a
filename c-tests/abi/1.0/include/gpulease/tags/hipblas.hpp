// The tag for hipBLAS. Link hipblas.
#ifndef GPULEASE_TAGS_HIPBLAS_HPP
#define GPULEASE_TAGS_HIPBLAS_HPP

#include <hip/hip_runtime_api.h>
#include <hipblas/hipblas.h>

#include <gpulease/detail/tag.hpp>

namespace gpulease::tags {

struct Hipblas : detail::LibraryTag<hipblasHandle_t, hipStream_t, GPULEASE_BACKEND_HIP,
                                    hipblasCreate, hipblasDestroy, hipblasSetStream> {
  static constexpr const char *name =
      GPULEASE_DETAIL_VERSIONED("hipblas", hipblasVersionMajor, hipblasVersionMinor);
  static constexpr int32_t out_of_memory_code = HIPBLAS_STATUS_ALLOC_FAILED;

#if hipblasVersionMajor >= 3
  /// Not shared: hipblasSetWorkspace cannot be undone without freeing memory on every borrow.
  GPULEASE_DETAIL_LOCAL static const void *share_key() { return nullptr; }
#endif

  GPULEASE_DETAIL_LOCAL static int reset(hipblasHandle_t handle, hipStream_t stream) {
    const bool atomics = detail::rocblas_allows_atomics<HIP_VERSION_MAJOR>();
    int code = rebind(hipblasGetStream, handle, stream);
    if (!code) code = hipblasSetPointerMode(handle, HIPBLAS_POINTER_MODE_HOST);
    if (!code)
      code = hipblasSetAtomicsMode(handle,
                                   atomics ? HIPBLAS_ATOMICS_ALLOWED : HIPBLAS_ATOMICS_NOT_ALLOWED);
#if hipblasVersionMajor * 100 + hipblasVersionMinor >= 201
    if (!code) code = hipblasSetMathMode(handle, HIPBLAS_DEFAULT_MATH);
#endif
    return code;
  }
};

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_HIPBLAS_HPP
