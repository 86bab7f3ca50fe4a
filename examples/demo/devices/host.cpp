// The demo's device on gpulease's own host streams, which need no driver.
#include <gpulease/gpulease.h>

#include <deque>
#include <mutex>

#include "devices/devices.hpp"
#include "devices/stored_kernel.hpp"

namespace demo {
namespace {

void check(gpulease_status status) {
  if (status != GPULEASE_OK) fail(gpulease_last_error());
}

class HostDevice final : public Device {
 public:
  std::string description() const override { return "the host backend (threads as streams)"; }
  uint32_t backend() const override { return GPULEASE_BACKEND_HOST; }

  Stream create_stream() override {
    Stream stream = nullptr;
    check(gpulease_host_stream_create(0, &stream));
    return stream;
  }
  void stall(Stream stream) override { check(gpulease_host_stream_stall(stream)); }
  void resume(Stream stream) override { check(gpulease_host_stream_resume(stream)); }
  void synchronize(Stream stream) override {
    check(gpulease_host_stream_synchronize(stream, GPULEASE_FOREVER));
  }

  Buffer allocate(const Words &contents) override {
    return reinterpret_cast<Buffer>(keep(contents));
  }
  Words *allocate_pinned() override { return keep({}); }
  Buffer constant_memory() override { return constants_; }

  void upload(Buffer to, const void *pinned, Stream stream) override {
    check(gpulease_host_stream_copy(stream, to, pinned, sizeof(Words)));
  }
  Words download(Buffer from, Stream stream) override {
    Words words;
    check(gpulease_host_stream_copy(stream, words.data(), from, sizeof words));
    synchronize(stream);
    return words;
  }

  std::unique_ptr<Kernel> create_kernel(KernelId id) override {
    return std::make_unique<StoredKernel>([this, id](const Arguments &arguments, Stream stream) {
      const auto run = [](void *launch) -> int32_t {
        CpuLaunch::run(launch);
        return 0;
      };
      check(gpulease_host_stream_enqueue(stream, run, new CpuLaunch{id, arguments, constants_}));
    });
  }

 private:
  Words *keep(const Words &contents) {
    const std::lock_guard lock(mutex_);
    return &memory_.emplace_back(contents);
  }

  std::mutex mutex_;
  std::deque<Words> memory_;
  Buffer constants_ = allocate({});
};

}  // namespace

std::unique_ptr<Device> open_host_device() { return std::make_unique<HostDevice>(); }

}  // namespace demo
