// The tag for cuDNN. Link cudnn.
#ifndef GPULEASE_TAGS_CUDNN_HPP
#define GPULEASE_TAGS_CUDNN_HPP

#include <cudnn.h>

#include <gpulease/detail/tag.hpp>

namespace gpulease::tags {

struct Cudnn : detail::LibraryTag<cudnnHandle_t, cudaStream_t, GPULEASE_BACKEND_CUDA, cudnnCreate,
                                  cudnnDestroy, cudnnSetStream> {
  static constexpr const char *name = GPULEASE_DETAIL_VERSIONED("cudnn", CUDNN_MAJOR, CUDNN_MINOR);
#if CUDNN_MAJOR >= 9
  static constexpr int32_t out_of_memory_code =
      CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
#else
  static constexpr int32_t out_of_memory_code = CUDNN_STATUS_ALLOC_FAILED;
#endif

  GPULEASE_DETAIL_LOCAL static int reset(cudnnHandle_t handle, cudaStream_t stream) {
    return rebind(cudnnGetStream, handle, stream);
  }
};

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_CUDNN_HPP
