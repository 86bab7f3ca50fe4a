// The demo's device on OpenCL: in-order queues, with user events as gates.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <gpulease/gpulease.h>

#include <vector>

#include "devices/devices.hpp"
#include "opencl_source.hpp"

namespace demo {
namespace {

void check(cl_int code, const char *call) {
  if (code != CL_SUCCESS) fail(std::string(call) + " failed with " + std::to_string(code));
}

#define CALL(function, ...) check(function(__VA_ARGS__), #function)

// For the functions that return an object, and give their code through the last parameter.
#define CREATE(function, ...)                         \
  [&] {                                               \
    cl_int code = CL_SUCCESS;                         \
    const auto object = function(__VA_ARGS__, &code); \
    check(code, #function);                           \
    return object;                                    \
  }()

cl_command_queue queue(Stream stream) { return static_cast<cl_command_queue>(stream); }
cl_mem memory(Buffer buffer) { return reinterpret_cast<cl_mem>(buffer); }

template <class Object>
std::string text(cl_int (*get)(Object, cl_uint, size_t, void *, size_t *), Object object,
                 cl_uint property) {
  size_t size = 0;
  CALL(get, object, property, 0, nullptr, &size);
  std::string value(size, '\0');
  CALL(get, object, property, size, value.data(), nullptr);
  return value.c_str();
}

class OpenClKernel final : public Kernel {
 public:
  OpenClKernel(cl_program program, KernelId id, Buffer constants) {
#define DEMO_NAME(name) #name,
    static constexpr const char *kNames[] = {DEMO_FOR_EACH_KERNEL(DEMO_NAME)};
#undef DEMO_NAME
    kernel_ = CREATE(clCreateKernel, program, kNames[static_cast<size_t>(id)]);
    CALL(clSetKernelArg, kernel_, 3, sizeof(cl_mem), &constants);
  }
  ~OpenClKernel() override { clReleaseKernel(kernel_); }

  void set_arguments(Buffer out, Buffer in, uint32_t value) override {
    CALL(clSetKernelArg, kernel_, 0, sizeof(cl_mem), &out);
    CALL(clSetKernelArg, kernel_, 1, sizeof(cl_mem), &in);
    CALL(clSetKernelArg, kernel_, 2, sizeof value, &value);
  }
  void set_group_size(uint32_t size) override { group_size_ = size; }
  void launch(Stream stream) override {
    const size_t items = kItems;
    CALL(clEnqueueNDRangeKernel, queue(stream), kernel_, 1, nullptr, &items, &group_size_, 0,
         nullptr, nullptr);
    CALL(clFlush, queue(stream));
  }

 private:
  cl_kernel kernel_;
  size_t group_size_ = 1;
};

class OpenClDevice final : public Device {
 public:
  explicit OpenClDevice(cl_device_id id) : id_(id) {
    context_ = CREATE(clCreateContext, nullptr, 1, &id_, nullptr, nullptr);
    const char *source = kKernelSource;
    program_ = CREATE(clCreateProgramWithSource, context_, 1, &source, nullptr);
    CALL(clBuildProgram, program_, 1, &id_, "", nullptr, nullptr);
    mapping_queue_ = queue(create_stream());
    constants_ = allocate({});
  }

  std::string description() const override { return "OpenCL (PoCL, on the CPU)"; }
  uint32_t backend() const override { return GPULEASE_BACKEND_OPENCL; }

  Stream create_stream() override { return CREATE(clCreateCommandQueue, context_, id_, 0); }
  void stall(Stream stream) override {
    gate_ = CREATE(clCreateUserEvent, context_);
    CALL(clEnqueueBarrierWithWaitList, queue(stream), 1, &gate_, nullptr);
  }
  void resume(Stream) override {
    CALL(clSetUserEventStatus, gate_, CL_COMPLETE);
    CALL(clReleaseEvent, gate_);
  }
  void synchronize(Stream stream) override { CALL(clFinish, queue(stream)); }

  Buffer allocate(const Words &contents) override {
    Words copy = contents;
    return reinterpret_cast<Buffer>(
        CREATE(clCreateBuffer, context_, CL_MEM_COPY_HOST_PTR, sizeof copy, copy.data()));
  }
  Words *allocate_pinned() override {
    cl_mem buffer = CREATE(clCreateBuffer, context_, CL_MEM_ALLOC_HOST_PTR, sizeof(Words), nullptr);
    return static_cast<Words *>(CREATE(clEnqueueMapBuffer, mapping_queue_, buffer, CL_TRUE,
                                       CL_MAP_READ | CL_MAP_WRITE, 0, sizeof(Words), 0, nullptr,
                                       nullptr));
  }
  Buffer constant_memory() override { return constants_; }

  void upload(Buffer to, const void *pinned, Stream stream) override {
    CALL(clEnqueueWriteBuffer, queue(stream), memory(to), CL_FALSE, 0, sizeof(Words), pinned, 0,
         nullptr, nullptr);
    CALL(clFlush, queue(stream));
  }
  Words download(Buffer from, Stream stream) override {
    Words words;
    CALL(clEnqueueReadBuffer, queue(stream), memory(from), CL_TRUE, 0, sizeof words, words.data(),
         0, nullptr, nullptr);
    return words;
  }

  std::unique_ptr<Kernel> create_kernel(KernelId id) override {
    return std::make_unique<OpenClKernel>(program_, id, constants_);
  }

 private:
  cl_device_id id_;
  cl_context context_;
  cl_program program_;
  cl_command_queue mapping_queue_;
  Buffer constants_;
  cl_event gate_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> open_opencl_device(std::string &why_not) {
  cl_uint count = 0;
  if (clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0) {
    why_not = "no OpenCL platform is installed";
    return nullptr;
  }
  std::vector<cl_platform_id> platforms(count);
  CALL(clGetPlatformIDs, count, platforms.data(), nullptr);

  // The gates rest on how PoCL schedules commands; another driver may copy an upload early.
  for (cl_platform_id platform : platforms) {
    if (text(clGetPlatformInfo, platform, CL_PLATFORM_NAME) != "Portable Computing Language") {
      continue;
    }
    cl_device_id id = nullptr;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &id, nullptr) != CL_SUCCESS) continue;
    const std::string name = text(clGetDeviceInfo, id, CL_DEVICE_NAME);
    if (name.rfind("basic", 0) == 0 || name.rfind("cpu-minimal", 0) == 0) {
      why_not = "POCL_DEVICES chooses a synchronous device, on which nothing can race";
      return nullptr;
    }
    return std::make_unique<OpenClDevice>(id);
  }
  why_not = "no PoCL device is installed";
  return nullptr;
}

}  // namespace demo
