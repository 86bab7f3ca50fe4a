#include "devices/devices.hpp"

std::unique_ptr<demo::Device> demo::open_opencl_device(std::string &why_not) {
  why_not = "the demo was built without OpenCL's headers and loader";
  return nullptr;
}
