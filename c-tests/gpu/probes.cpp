// Asks a real driver what CUDA's documents leave open. The library assumes the worse answer to each
// question but those marked as relied on; a bad answer to one of those fails the program.
#include <cublas_v2.h>
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <thread>

namespace {

#define MUST(call) ((call) == 0 ? void() : (std::fprintf(stderr, "%s failed\n", #call), _exit(2)))

CUcontext context;

CUstream new_stream() {
  CUstream stream;
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUevent record(CUstream stream) {
  CUevent event;
  MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  MUST(cuEventRecord(event, stream));
  return event;
}

void *pinned() {
  void *memory;
  MUST(cuMemHostAlloc(&memory, 4096, CU_MEMHOSTALLOC_PORTABLE));
  return memory;
}

// The stream waits until the word is 1.
volatile uint32_t *stall(CUstream stream) {
  auto *word = static_cast<uint32_t *>(pinned());
  *word = 0;
  MUST(cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(word), 1, 0));
  return word;
}

bool returns_while_stalled(const std::function<void()> &call) {
  const CUstream stream = new_stream();
  auto *word = stall(stream);
  std::thread([word] {
    sleep(1);
    *word = 1;
  }).detach();
  call();
  return *word == 0;
}

// Whether `call` succeeds, in relaxed mode, and the global capture that it is made in survives.
bool survives_capture(const std::function<int(CUstream)> &call) {
  const CUstream stream = new_stream();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUgraph graph;
  MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  MUST(cuThreadExchangeStreamCaptureMode(&mode));
  const int code = call(stream);
  MUST(cuThreadExchangeStreamCaptureMode(&mode));
  return cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS && code == 0;
}

bool event_outlives_stream() {
  const CUstream stream = new_stream();
  auto *word = stall(stream);
  const CUevent event = record(stream);
  MUST(cuStreamDestroy(stream));
  const bool pending = cuEventQuery(event) == CUDA_ERROR_NOT_READY;
  *word = 1;
  return pending && cuEventSynchronize(event) == CUDA_SUCCESS;
}

bool stream_address_returns() {
  const CUstream first = new_stream();
  MUST(cuStreamDestroy(first));
  return new_stream() == first;
}

bool context_address_returns() {
  CUcontext again;
  MUST(cuDevicePrimaryCtxReset(0));
  MUST(cuDevicePrimaryCtxRetain(&again, 0));
  return again == context;
}

bool event_sync_in_capture() {
  const CUevent event = record(new_stream());
  return survives_capture([&](CUstream) { return cuEventSynchronize(event); });
}

bool allocation_in_capture() {
  void *memory;
  return survives_capture([&](CUstream) { return cuMemHostAlloc(&memory, 4096, 1); });
}

bool free_in_capture() {
  void *memory = pinned();
  return survives_capture([&](CUstream) { return cuMemFreeHost(memory); });
}

bool stream_id_in_capture() {
  unsigned long long id;
  return survives_capture([&](CUstream stream) { return cuStreamGetId(stream, &id); });
}

bool stream_context_in_capture() {
  return survives_capture([](CUstream stream) { return cuStreamGetCtx(stream, &context); });
}

bool cublas_create_in_capture() {
  cublasHandle_t handle;
  return survives_capture([&](CUstream) { return cublasCreate(&handle); });
}

bool free_does_not_wait() {
  void *memory = pinned();
  return returns_while_stalled([&] { MUST(cuMemFreeHost(memory)); });
}

bool allocation_does_not_wait() { return returns_while_stalled(pinned); }

struct Probe {
  const char *question;
  bool (*answer)();
  bool relied_on;
};

const Probe kProbes[] = {
    {"an event outlives its stream", event_outlives_stream, true},
    {"a relaxed cuEventSynchronize leaves a capture alive", event_sync_in_capture, true},
    {"a relaxed cuMemHostAlloc leaves a capture alive", allocation_in_capture, true},
    {"a relaxed cuMemFreeHost leaves a capture alive", free_in_capture, false},
    {"a relaxed cuStreamGetId leaves its stream's capture alive", stream_id_in_capture, false},
    {"a relaxed cuStreamGetCtx leaves its stream's capture alive", stream_context_in_capture,
     false},
    {"a relaxed cublasCreate leaves a capture alive", cublas_create_in_capture, false},
    {"a destroyed stream's address comes back", stream_address_returns, false},
    {"a reset context's address comes back", context_address_returns, false},
    {"cuMemFreeHost returns while another stream is busy", free_does_not_wait, false},
    {"cuMemHostAlloc returns while another stream is busy", allocation_does_not_wait, false},
};

}  // namespace

// Each probe has a process of its own, since a bad answer may be a crash.
int main() {
  bool failed = false;
  for (const Probe &probe : kProbes) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      MUST(cuInit(0));
      MUST(cuDevicePrimaryCtxRetain(&context, 0));
      MUST(cuCtxSetCurrent(context));
      _exit(probe.answer() ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 2;
    const char *answer = code == 0 ? "yes" : code == 1 ? "no" : "no answer";
    std::printf("%-9s %s%s\n", answer, probe.question, probe.relied_on ? " (relied on)" : "");
    std::fflush(stdout);
    failed |= probe.relied_on && code != 0;
  }
  return failed;
}
