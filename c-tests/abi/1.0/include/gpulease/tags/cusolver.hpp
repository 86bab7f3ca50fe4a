// The tags for cuSOLVER, dense and sparse. Link cusolver.
#ifndef GPULEASE_TAGS_CUSOLVER_HPP
#define GPULEASE_TAGS_CUSOLVER_HPP

#include <cuda_runtime_api.h>
#include <cusolverDn.h>
#include <cusolverSp.h>

#include <gpulease/detail/tag.hpp>

namespace gpulease::tags {

struct CusolverDn : detail::LibraryTag<cusolverDnHandle_t, cudaStream_t, GPULEASE_BACKEND_CUDA,
                                       cusolverDnCreate, cusolverDnDestroy, cusolverDnSetStream> {
  static constexpr const char *name =
      GPULEASE_DETAIL_VERSIONED("cusolver-dn", CUSOLVER_VER_MAJOR, CUSOLVER_VER_MINOR);
  static constexpr int32_t out_of_memory_code = CUSOLVER_STATUS_ALLOC_FAILED;

  GPULEASE_DETAIL_LOCAL static int reset(cusolverDnHandle_t handle, cudaStream_t stream) {
    int code = rebind(cusolverDnGetStream, handle, stream);
#if CUSOLVER_VERSION >= 11500
    if (!code) code = cusolverDnSetDeterministicMode(handle, CUSOLVER_DETERMINISTIC_RESULTS);
#endif
#if CUSOLVER_VERSION >= 12000
    if (!code) code = cusolverDnSetMathMode(handle, CUSOLVER_DEFAULT_MATH);
    if (!code) code = cusolverDnSetEmulationStrategy(handle, CUDA_EMULATION_STRATEGY_DEFAULT);
#endif
#if CUSOLVER_VERSION >= 12100
    constexpr auto special_values = CUDA_EMULATION_SPECIAL_VALUES_SUPPORT_DEFAULT;
    constexpr auto mantissa = CUDA_EMULATION_MANTISSA_CONTROL_DYNAMIC;
    if (!code) code = cusolverDnSetEmulationSpecialValuesSupport(handle, special_values);
    if (!code) code = cusolverDnSetFixedPointEmulationMantissaControl(handle, mantissa);
    if (!code) code = cusolverDnSetFixedPointEmulationMaxMantissaBitCount(handle, 0);
    if (!code) code = cusolverDnSetFixedPointEmulationMantissaBitOffset(handle, 0);
#endif
    return code;
  }
};

// NVIDIA has deprecated the sparse API. A plugin that calls it is warned at its own calls.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1215, 1444
#endif

struct CusolverSp : detail::LibraryTag<cusolverSpHandle_t, cudaStream_t, GPULEASE_BACKEND_CUDA,
                                       cusolverSpCreate, cusolverSpDestroy, cusolverSpSetStream> {
  static constexpr const char *name =
      GPULEASE_DETAIL_VERSIONED("cusolver-sp", CUSOLVER_VER_MAJOR, CUSOLVER_VER_MINOR);
  static constexpr int32_t out_of_memory_code = CUSOLVER_STATUS_ALLOC_FAILED;

  GPULEASE_DETAIL_LOCAL static int reset(cusolverSpHandle_t handle, cudaStream_t stream) {
    return rebind(cusolverSpGetStream, handle, stream);
  }
};

#ifdef __NVCC__
#pragma nv_diagnostic pop
#endif
#pragma GCC diagnostic pop

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_CUSOLVER_HPP
