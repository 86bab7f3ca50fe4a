#include "graphs.h"

#include <dlfcn.h>

bool follows_graphs(void) { return dlsym(RTLD_DEFAULT, GPU_NAME(UserObjectCreate)) != NULL; }

void begin_capture(void *stream) {
  SKIP_UNLESS(follows_graphs(), "this driver has no user objects, so a capture gets no lease");
  begin_plain_capture(stream);
}

void begin_plain_capture(void *stream) {
  CHECK_GPU(GPU(StreamBeginCapture)(stream, (gpu_capture_mode)GPU_GLOBAL));
}

gpu_executable end_capture(void *stream) {
  gpu_graph graph;
  gpu_executable executable;
  CHECK_GPU(GPU(StreamEndCapture)(stream, &graph));
  CHECK_GPU(GPU(GraphInstantiateWithFlags)(&executable, graph, 0));
  CHECK_GPU(GPU(GraphDestroy)(graph));
  return executable;
}

void launch(gpu_executable graph, void *stream) { CHECK_GPU(GPU(GraphLaunch)(graph, stream)); }

void drop_graph(gpu_executable graph) {
  CHECK_GPU(GPU(GraphExecDestroy)(graph));
  standin()->settle();
}

captured_use capture_use(resource *subject, uint64_t item, void *stream) {
  begin_capture(stream);
  void *value = USE_NOW(subject, item, stream);
  return (captured_use){end_capture(stream), value};
}

static void hold_capture(void *argument) {
  foreign_capture *capture = argument;
  begin_plain_capture(capture->stream);
  gate_pass(&capture->gate);
  drop_graph(end_capture(capture->stream));
}

void begin_foreign_capture(foreign_capture *capture, void *stream) {
  *capture = (foreign_capture){.stream = stream};
  capture->thread = thread_start(hold_capture, capture);
  gate_await_arrivals(&capture->gate, 1);
}

void end_foreign_capture(foreign_capture *capture) {
  gate_open(&capture->gate);
  thread_join(capture->thread);
}

void *new_blocking_stream(void) {
  gpu_stream stream;
  CHECK_GPU(gpu_stream_create(&stream, GPU_BLOCKING));
  return stream;
}

int capture_mode(void) {
  gpu_capture_mode mode = (gpu_capture_mode)GPU_RELAXED;
  CHECK_GPU(GPU(ThreadExchangeStreamCaptureMode)(&mode));
  int current = (int)mode;
  CHECK_GPU(GPU(ThreadExchangeStreamCaptureMode)(&mode));
  return current;
}

void on_new_thread(void (*body)(void *argument), void *argument) {
  thread_join(thread_start(body, argument));
}
