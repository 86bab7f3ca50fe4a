// The tag for rocBLAS. Link rocblas.
#ifndef GPULEASE_TAGS_ROCBLAS_HPP
#define GPULEASE_TAGS_ROCBLAS_HPP

#include <hip/hip_runtime_api.h>
#include <rocblas/rocblas.h>

#include <gpulease/detail/tag.hpp>

namespace gpulease::tags {

// The question whose workspace a handle has is deprecated from rocBLAS 5, and has no successor.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

struct Rocblas
    : detail::LibraryTag<rocblas_handle, hipStream_t, GPULEASE_BACKEND_HIP, rocblas_create_handle,
                         rocblas_destroy_handle, rocblas_set_stream> {
  static constexpr const char *name =
      GPULEASE_DETAIL_VERSIONED("rocblas", ROCBLAS_VERSION_MAJOR, ROCBLAS_VERSION_MINOR);
  static constexpr int32_t out_of_memory_code = rocblas_status_memory_error;

  GPULEASE_DETAIL_LOCAL static int reset(rocblas_handle handle, hipStream_t stream) {
    const bool atomics = detail::rocblas_allows_atomics<HIP_VERSION_MAJOR>();
    int code = rebind(rocblas_get_stream, handle, stream);
    if (!code) code = rocblas_set_pointer_mode(handle, rocblas_pointer_mode_host);
    if (!code)
      code = rocblas_set_atomics_mode(
          handle, atomics ? rocblas_atomics_allowed : rocblas_atomics_not_allowed);
    if (!code) code = rocblas_set_performance_metric(handle, rocblas_default_performance_metric);
    if (!code) code = rocblas_set_start_stop_events(handle, nullptr, nullptr);
#if ROCBLAS_VERSION_MAJOR * 100 + ROCBLAS_VERSION_MINOR >= 301
    if (!code) code = rocblas_set_math_mode(handle, rocblas_default_math);
#endif
    // A handle left in a size query would compute nothing, and report success.
    size_t size = 0;
    if (!code && rocblas_is_device_memory_size_query(handle))
      code = rocblas_stop_device_memory_size_query(handle, &size);
    // Only a borrower's own workspace is dropped: dropping rocBLAS's would free it on every borrow.
    if (!code && !rocblas_is_managing_device_memory(handle) &&
        !rocblas_is_user_managing_device_memory(handle)) {
      code = rocblas_set_workspace(handle, nullptr, 0);
    }
    return code;
  }
};

#pragma GCC diagnostic pop

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_ROCBLAS_HPP
