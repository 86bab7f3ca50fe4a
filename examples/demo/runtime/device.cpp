#include "runtime/device.hpp"

#include <cstdio>
#include <cstdlib>
#include <numeric>

namespace demo {
namespace {

Device *the_device = nullptr;

struct WorkItem {
  uint32_t *out;
  const uint32_t *in;
  uint32_t value;
  uint32_t GROUP_SIZE;
  const uint32_t *CONSTANTS;
  uint32_t ITEM;

#define KERNEL(name) void name() const
#include "runtime/kernels.cl"
#undef KERNEL
};

#define DEMO_MEMBER(name) &WorkItem::name,
constexpr void (WorkItem::*kBodies[])() const = {DEMO_FOR_EACH_KERNEL(DEMO_MEMBER)};
#undef DEMO_MEMBER

}  // namespace

void Device::run(KernelId id, const Arguments &arguments, Stream stream) {
  const std::unique_ptr<Kernel> kernel = create_kernel(id);
  kernel->set_arguments(arguments.out, arguments.in, arguments.value);
  kernel->set_group_size(arguments.group_size);
  kernel->launch(stream);
}

Device &device() { return *the_device; }

void set_device(std::unique_ptr<Device> chosen) { the_device = chosen.release(); }

gpulease_status open_backend(gpulease_backend **out) {
  return gpulease_backend_open(device().backend(), out);
}

void run_on_cpu(KernelId id, uint32_t *out, const uint32_t *in, uint32_t value, uint32_t group_size,
                const uint32_t *constants) {
  for (uint32_t item = 0; item < kItems; ++item) {
    const WorkItem work{out, in, value, group_size, constants, item};
    (work.*kBodies[static_cast<size_t>(id)])();
  }
}

Words ramp(uint32_t first) {
  Words words;
  std::iota(words.begin(), words.end(), first);
  return words;
}

void fail(const std::string &why) {
  std::fflush(stdout);
  std::fprintf(stderr, "demo: %s\n", why.c_str());
  std::_Exit(2);
}

}  // namespace demo
