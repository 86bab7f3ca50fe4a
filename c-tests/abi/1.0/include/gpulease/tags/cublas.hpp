// The tag for cuBLAS. Link cublas.
#ifndef GPULEASE_TAGS_CUBLAS_HPP
#define GPULEASE_TAGS_CUBLAS_HPP

#include <cublas_v2.h>

#include <gpulease/detail/tag.hpp>

namespace gpulease::tags {

struct Cublas : detail::LibraryTag<cublasHandle_t, cudaStream_t, GPULEASE_BACKEND_CUDA,
                                   cublasCreate, cublasDestroy, cublasSetStream> {
  static constexpr const char *name =
      GPULEASE_DETAIL_VERSIONED("cublas", CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR);
  static constexpr int32_t out_of_memory_code = CUBLAS_STATUS_ALLOC_FAILED;

  GPULEASE_DETAIL_LOCAL static int reset(cublasHandle_t handle, cudaStream_t stream) {
    // Setting the stream, even the same one, also undoes cublasSetWorkspace.
    int code = bind(handle, stream);
    if (!code) code = cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_HOST);
    if (!code) code = cublasSetMathMode(handle, CUBLAS_DEFAULT_MATH);
    if (!code) code = cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_NOT_ALLOWED);
    if (!code) code = cublasSetSmCountTarget(handle, 0);
#if CUBLAS_VERSION >= 120900
    if (!code) code = cublasSetEmulationStrategy(handle, CUBLAS_EMULATION_STRATEGY_DEFAULT);
#endif
#if CUBLAS_VERSION >= 130100
    constexpr auto special_values = CUDA_EMULATION_SPECIAL_VALUES_SUPPORT_DEFAULT;
    constexpr auto mantissa = CUDA_EMULATION_MANTISSA_CONTROL_DYNAMIC;
    if (!code) code = cublasSetEmulationSpecialValuesSupport(handle, special_values);
    if (!code) code = cublasSetFixedPointEmulationMantissaControl(handle, mantissa);
    if (!code) code = cublasSetFixedPointEmulationMaxMantissaBitCount(handle, 0);
    if (!code) code = cublasSetFixedPointEmulationMantissaBitOffset(handle, 0);
    // Null is not documented as an argument here, so it is passed only to undo a borrower's
    // pointer.
    int *bits = nullptr;
    if (!code) code = cublasGetFixedPointEmulationMantissaBitCountPointer(handle, &bits);
    if (!code && bits) code = cublasSetFixedPointEmulationMantissaBitCountPointer(handle, nullptr);
#endif
    return code;
  }
};

}  // namespace gpulease::tags

#endif  // GPULEASE_TAGS_CUBLAS_HPP
