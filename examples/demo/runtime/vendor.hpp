// A miniature of a vendor's math libraries. As with hipBLAS and hipSOLVER, every handle is a
// void *, remembers a stream, and owns device memory that only its own library understands.
// Every function returns 0.
#pragma once

#include "runtime/device.hpp"

#pragma GCC visibility push(default)
namespace demo::vendor {

using BlasHandle = void *;
using SolverHandle = void *;
using DnnHandle = void *;

int blas_create(BlasHandle *handle);
int solver_create(SolverHandle *handle);
int dnn_create(DnnHandle *handle);
int set_stream(void *handle, Stream stream);
int destroy(void *handle);

// Given its own library's handle, each writes ramp(its table + value) to `out`.
constexpr uint32_t kBlasTable = 1000;
constexpr uint32_t kSolverTable = 2000;
constexpr uint32_t kDnnTable = 3000;
int gemm(BlasHandle handle, Buffer out, uint32_t value);
int factorize(SolverHandle handle, Buffer out, uint32_t value);
int convolve(DnnHandle handle, Buffer out, uint32_t value);

}  // namespace demo::vendor
#pragma GCC visibility pop
