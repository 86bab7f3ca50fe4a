#pragma once

#include "runtime/device.hpp"

namespace demo {

std::unique_ptr<Device> open_host_device();

// Null, with the reason in `why_not`, where there is no OpenCL device.
std::unique_ptr<Device> open_opencl_device(std::string &why_not);

}  // namespace demo
