// The little that the demo needs of an accelerator.
#pragma once

#include <gpulease/gpulease.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#pragma GCC visibility push(default)
namespace demo {

// Every buffer holds this many words, and every launch has this many work items.
constexpr uint32_t kItems = 64;
using Words = std::array<uint32_t, kItems>;

using Stream = void *;                // The driver's own, as gpulease takes it.
using Buffer = struct DeviceWords *;  // A device pointer, or a cl_mem.

// Applies X to the name of each kernel in kernels.cl.
#define DEMO_FOR_EACH_KERNEL(X) \
  X(fill) X(add) X(mark) X(draw) X(blur) X(add_constants) X(scale_constants)

#define DEMO_ENUMERATOR(name) name,
enum class KernelId { DEMO_FOR_EACH_KERNEL(DEMO_ENUMERATOR) };
#undef DEMO_ENUMERATOR

struct Arguments {
  Buffer out = nullptr;
  Buffer in = nullptr;
  uint32_t value = 0;
  uint32_t group_size = 16;
};

// As in OpenCL and Level Zero, the arguments are state of the kernel object, which a launch reads.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void set_arguments(Buffer out, Buffer in, uint32_t value) = 0;
  virtual void set_group_size(uint32_t size) = 0;
  virtual void launch(Stream stream) = 0;
};

// Streams and memory live as long as the process. A driver error ends the process.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string description() const = 0;
  virtual uint32_t backend() const = 0;  // A GPULEASE_BACKEND_ constant.

  virtual Stream create_stream() = 0;
  // Queues a gate, which holds back the stream's later work until `resume`. The demo closes one
  // gate at a time.
  virtual void stall(Stream stream) = 0;
  virtual void resume(Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  virtual Buffer allocate(const Words &contents) = 0;
  virtual Words *allocate_pinned() = 0;
  virtual Buffer constant_memory() = 0;
  // Returns at once: the device reads `pinned` when the stream gets there.
  virtual void upload(Buffer to, const void *pinned, Stream stream) = 0;
  // Waits for the stream.
  virtual Words download(Buffer from, Stream stream) = 0;

  virtual std::unique_ptr<Kernel> create_kernel(KernelId id) = 0;

  // Launches a kernel object that no other thread can see.
  void run(KernelId id, const Arguments &arguments, Stream stream);
};

// The one device of this process, which is set before any plugin is loaded.
Device &device();
void set_device(std::unique_ptr<Device> chosen);

// Opens that device's backend. A plugin for one vendor names a GPULEASE_BACKEND_ constant instead.
gpulease_status open_backend(gpulease_backend **out);

// Runs a kernel now, on this thread, over host memory.
void run_on_cpu(KernelId id, uint32_t *out, const uint32_t *in, uint32_t value, uint32_t group_size,
                const uint32_t *constants);

// first, first + 1, first + 2, ...
Words ramp(uint32_t first);

// Ends the process with status 2. Unwinding would hang on threads that wait at a gate.
[[noreturn]] void fail(const std::string &why);

}  // namespace demo
#pragma GCC visibility pop
