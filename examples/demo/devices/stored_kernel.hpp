#pragma once

#include <functional>
#include <utility>

#include "runtime/device.hpp"

namespace demo {

// A kernel object for drivers that have none, and take the arguments with each launch.
class StoredKernel final : public Kernel {
 public:
  using Launch = std::function<void(const Arguments &, Stream)>;
  explicit StoredKernel(Launch launch) : launch_(std::move(launch)) {}

  void set_arguments(Buffer out, Buffer in, uint32_t value) override {
    arguments_ = {out, in, value, arguments_.group_size};
  }
  void set_group_size(uint32_t size) override { arguments_.group_size = size; }
  void launch(Stream stream) override { launch_(arguments_, stream); }

 private:
  Launch launch_;
  Arguments arguments_;
};

// A launch for a thread to run later, on a device whose memory is the host's.
struct CpuLaunch {
  KernelId id;
  Arguments arguments;
  Buffer constants;

  // Takes a CpuLaunch made by `new`, and deletes it.
  static void run(void *launch) {
    const std::unique_ptr<CpuLaunch> self(static_cast<CpuLaunch *>(launch));
    const auto words = [](Buffer buffer) { return reinterpret_cast<uint32_t *>(buffer); };
    run_on_cpu(self->id, words(self->arguments.out), words(self->arguments.in),
               self->arguments.value, self->arguments.group_size, words(self->constants));
  }
};

}  // namespace demo
