#include "runtime/vendor.hpp"

namespace demo::vendor {
namespace {

struct Handle {
  Buffer table;
  Stream stream;
};

int create(void **handle, uint32_t table) {
  *handle = new Handle{device().allocate(ramp(table)), nullptr};
  return 0;
}

int compute(void *handle, Buffer out, uint32_t value) {
  const auto *state = static_cast<const Handle *>(handle);
  device().run(KernelId::add, {out, state->table, value}, state->stream);
  return 0;
}

}  // namespace

int blas_create(BlasHandle *handle) { return create(handle, kBlasTable); }
int solver_create(SolverHandle *handle) { return create(handle, kSolverTable); }
int dnn_create(DnnHandle *handle) { return create(handle, kDnnTable); }

int set_stream(void *handle, Stream stream) {
  static_cast<Handle *>(handle)->stream = stream;
  return 0;
}

int destroy(void *handle) {
  delete static_cast<Handle *>(handle);
  return 0;
}

int gemm(BlasHandle handle, Buffer out, uint32_t value) { return compute(handle, out, value); }

int factorize(SolverHandle handle, Buffer out, uint32_t value) {
  return compute(handle, out, value);
}

int convolve(DnnHandle handle, Buffer out, uint32_t value) { return compute(handle, out, value); }

}  // namespace demo::vendor
