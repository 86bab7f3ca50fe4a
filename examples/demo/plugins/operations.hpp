// What the plugins export: each operation twice, as projects shipped it and with gpulease.
#pragma once

#include <mutex>

#include "runtime/device.hpp"

namespace demo {

template <class Operation>
struct Halves {
  Operation *shipped;
  Operation *guarded;
};

// The structs below are state that the host application owns and hands to both plugins.

// XLA's StreamExecutor keeps one cuDNN handle and its mutex. The guarded half uses neither.
struct DnnSupport {
  std::mutex mutex;
  void *handle = nullptr;
};

// An operator with a CPU path and a GPU path, which keeps one buffer for its filter's weights.
struct BlurOperator {
  std::mutex mutex;
  Words *weights = device().allocate_pinned();
};

// Kokkos keeps one pinned buffer to fill constant memory from, and remembers the last launch that
// used it. The guarded half uses neither.
struct ConstantLauncher {
  Words *pinned = device().allocate_pinned();
  Stream last_launch = nullptr;
};

constexpr uint32_t kBlurTaps = 5;

inline Words blur_weights(uint32_t sharpness) { return {1, 4, 6 * sharpness, 4, 1}; }

using MultiplyThenSolve = void(Buffer product, Buffer solution, uint32_t value, Stream stream);
using Convolve = void(DnnSupport &support, Buffer out, uint32_t value, Stream stream);
using LaunchKernel = void(Kernel &kernel, const Arguments &arguments, Stream stream);
using ContextFor = Buffer(uint32_t key);
using RandomFill = void(uint64_t task, Buffer out, Stream stream);
using BlurOnDevice = void(BlurOperator &blur, uint32_t sharpness, Buffer weights, Buffer out,
                          Stream stream);
using BlurOnCpu = Words(BlurOperator &blur, uint32_t sharpness);
using LaunchWithConstants = void(ConstantLauncher &launcher, const Words &constants, KernelId id,
                                 const Arguments &arguments, Stream stream);

}  // namespace demo
