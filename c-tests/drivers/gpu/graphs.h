// Graphs on CUDA and HIP, for the tests of this folder.
#ifndef GPULEASE_TESTS_GRAPHS_H
#define GPULEASE_TESTS_GRAPHS_H

#include "../../fixtures/cuda_and_hip.h"
#include "../../fixtures/standin_part.h"
#include "resource.h"

// Begins a capture in the global mode, which forbids the most.
void begin_plain_capture(void *stream);
// The same for a capture that takes leases. Skips the test unless the driver follows graphs.
void begin_capture(void *stream);
bool follows_graphs(void);
// Checks that the capture has not been invalidated, and gives the only reference to its graph.
gpu_executable end_capture(void *stream);
void launch(gpu_executable graph, void *stream);
// Destroys it, and waits for the driver to run the destructors that are due.
void drop_graph(gpu_executable graph);

// Captures a graph that holds one acquire and release, and gives the lease's value too.
typedef struct {
  gpu_executable graph;
  void *value;
} captured_use;
captured_use capture_use(resource *subject, uint64_t item, void *stream);

// A capture that another thread begins, holds open and ends.
typedef struct {
  void *stream;
  test_gate gate;
  test_thread *thread;
} foreign_capture;
void begin_foreign_capture(foreign_capture *capture, void *stream);
void end_foreign_capture(foreign_capture *capture);

// A stream of the current device that is ordered with the legacy stream. The caller destroys it.
void *new_blocking_stream(void);
int capture_mode(void);

// Runs `body` on a thread that has not used the driver, and waits for it.
void on_new_thread(void (*body)(void *argument), void *argument);

#endif
