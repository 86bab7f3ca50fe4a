// Threads that a schedule moves one step at a time, so that a race comes out the same on every run.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "runtime/device.hpp"

#pragma GCC visibility push(default)
namespace demo {

// Marks a place in a plugin where the operating system could switch threads. A Task can stop there.
void preemption_point();

// Waits on the host for a stream's work. A Task that meets a closed Gate here counts as blocked.
void host_wait(Stream stream);

// Stands for a long kernel: what is queued on the stream after it waits until `open`.
class Gate {
 public:
  explicit Gate(Stream stream);
  Gate(const Gate &) = delete;
  Gate &operator=(const Gate &) = delete;
  void open();

 private:
  Stream stream_;
};

// One call into a plugin, on a thread of its own.
class Task {
 public:
  enum Until { kPreemptionPoint, kReturn };

  // Starts the call, and comes back when it has got that far, has returned, or is blocked: waiting
  // inside gpulease, or for a Gate.
  Task(Until until, std::function<void()> call);
  ~Task() { finish(); }

  // Whether the call blocked before it got as far as was asked.
  bool blocked() const { return first_stop_ == Stop::kBlocked; }

  // Lets the call run to its end. Whatever it is blocked on must have been let go.
  void finish();

 private:
  enum class Stop { kNotYet, kPreempted, kBlocked, kReturned };

  friend void preemption_point();
  friend void host_wait(Stream stream);
  static void *before_blocking(void *user);
  void note(Stop stop);

  std::mutex mutex_;
  std::condition_variable changed_;
  Until until_;
  Stop first_stop_ = Stop::kNotYet;
  std::thread thread_;
};

}  // namespace demo
#pragma GCC visibility pop
