// Uploads rows through staging while the queue is held up, then checks what the device received.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <gpulease/gpulease.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 16, ROW_BYTES = 4096 };

// OpenCL and gpulease both give 0 for success.
#define TRY(call) check((call), #call)
static void check(int status, const char *call) {
  if (status == 0) return;
  fprintf(stderr, "%s gave %d; %s\n", call, status, gpulease_last_error());
  exit(1);
}

static cl_platform_id find_pocl(void) {
  cl_platform_id platforms[16];
  cl_uint count;
  TRY(clGetPlatformIDs(16, platforms, &count));
  for (cl_uint i = 0; i < count && i < 16; i++) {
    char name[256];
    TRY(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL));
    if (strstr(name, "Portable Computing Language")) return platforms[i];
  }
  fputs("PoCL is not installed\n", stderr);
  exit(1);
}

int main(void) {
  cl_device_id device;
  cl_int status;
  TRY(clGetDeviceIDs(find_pocl(), CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
  TRY(status);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
  TRY(status);
  cl_mem image = clCreateBuffer(context, CL_MEM_READ_WRITE, ROWS * ROW_BYTES, NULL, &status);
  TRY(status);
  cl_event gate = clCreateUserEvent(context, &status);
  TRY(status);

  gpulease_staging_config config = {.struct_size = sizeof config, .tag = "consumer.rows"};
  gpulease_staging *staging;
  TRY(gpulease_backend_open(GPULEASE_BACKEND_OPENCL, &config.backend));
  TRY(gpulease_staging_open(&config, &staging));
  for (size_t row = 0; row < ROWS; row++) {
    gpulease_lease block;
    TRY(gpulease_staging_acquire(staging, ROW_BYTES, queue, GPULEASE_FOREVER, &block));
    memset(block.value, (int)row + 1, ROW_BYTES);
    TRY(clEnqueueWriteBuffer(queue, image, CL_FALSE, row * ROW_BYTES, ROW_BYTES, block.value, 1,
                             &gate, NULL));
    TRY(gpulease_release(&block));
  }
  TRY(clSetUserEventStatus(gate, CL_COMPLETE));

  static unsigned char received[ROWS * ROW_BYTES];
  TRY(clEnqueueReadBuffer(queue, image, CL_TRUE, 0, sizeof received, received, 0, NULL, NULL));
  size_t wrong = 0;
  for (size_t i = 0; i < sizeof received; i++) wrong += received[i] != i / ROW_BYTES + 1;
  printf("%zu wrong bytes\n", wrong);
  return gpulease_staging_close(staging);
}
