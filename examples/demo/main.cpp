// Seven concurrency faults that GPU projects have shipped, each run without and with gpulease.
#include <cstdio>
#include <string>

#include "devices/devices.hpp"
#include "report.hpp"

namespace {

constexpr int kUsageError = 64;
constexpr int kSkipped = 77;

constexpr const char *kUsage =
    "usage: gpulease_demo [--opencl | --host] [--guarded-only]\n"
    "  --opencl        run on PoCL; exit with 77 if it is not there\n"
    "  --host          run on the host backend (the default where PoCL is not there)\n"
    "  --guarded-only  run only the half that uses gpulease, say under GPULEASE_CHECK=abort\n";

}  // namespace

int main(int argc, char **argv) {
  bool opencl = false, host = false, guarded_only = false;
  for (int i = 1; i < argc; ++i) {
    const std::string option = argv[i];
    if (option == "--opencl") {
      opencl = true;
    } else if (option == "--host") {
      host = true;
    } else if (option == "--guarded-only") {
      guarded_only = true;
    } else if (option == "--help" || option == "-h") {
      std::fputs(kUsage, stdout);
      return 0;
    } else {
      std::fprintf(stderr, "unknown option '%s'\n%s", argv[i], kUsage);
      return kUsageError;
    }
  }
  if (opencl && host) {
    std::fprintf(stderr, "--opencl and --host exclude each other\n%s", kUsage);
    return kUsageError;
  }

  std::unique_ptr<demo::Device> device;
  if (!host) {
    std::string why_not;
    device = demo::open_opencl_device(why_not);
    if (!device) std::printf("Not using OpenCL: %s.\n", why_not.c_str());
    if (!device && opencl) return kSkipped;
  }
  demo::set_device(device ? std::move(device) : demo::open_host_device());
  return demo::run_and_report(demo::faults(), guarded_only);
}
