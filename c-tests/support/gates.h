// Gates and threads, with which a test puts events in the order that it wants.
#ifndef GPULEASE_TESTS_GATES_H
#define GPULEASE_TESTS_GATES_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Zeroed, a gate is closed. Once open it stays open.
typedef struct {
  bool open;
  unsigned arrivals;
} test_gate;

// Counts an arrival, then waits until the gate is open.
void gate_pass(test_gate *gate);
void gate_open(test_gate *gate);
bool gate_is_open(test_gate *gate);
// Waits until `count` threads have arrived, since the gate was made.
void gate_await_arrivals(test_gate *gate, unsigned count);
// Opens the gate for all when the caller is the last of `count` to arrive.
void gate_meet(test_gate *gate, unsigned count);

typedef struct test_thread test_thread;

test_thread *thread_start(void (*body)(void *argument), void *argument);
// Waits until the thread is in a blocking wait of the library (true) or has ended (false).
bool thread_blocks(test_thread *thread);
// Gives the thread a moment, and says whether it is still running. This is for checking that
// something does not happen, which no gate can show: a slow machine can only make it true.
bool thread_lingers(test_thread *thread);
// Waits for the thread and frees it.
void thread_join(test_thread *thread);

// Runs `body` on `count` threads, with the numbers 0 to count - 1, and waits for them all.
void threads_run(unsigned count, void (*body)(void *shared, unsigned index), void *shared);

#ifdef __cplusplus
}
#endif

#endif
