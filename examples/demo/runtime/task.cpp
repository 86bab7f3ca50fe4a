#include "runtime/task.hpp"

#include <gpulease/gpulease.h>

#include <atomic>

namespace demo {
namespace {

thread_local Task *this_task = nullptr;
std::atomic<Stream> gated_stream{nullptr};

}  // namespace

void preemption_point() {
  Task *task = this_task;
  if (task == nullptr) return;
  std::unique_lock lock(task->mutex_);
  if (task->until_ != Task::kPreemptionPoint) return;
  lock.unlock();
  task->note(Task::Stop::kPreempted);
  lock.lock();
  task->changed_.wait(lock, [task] { return task->until_ == Task::kReturn; });
}

void host_wait(Stream stream) {
  if (stream == gated_stream) Task::before_blocking(nullptr);
  device().synchronize(stream);
}

Gate::Gate(Stream stream) : stream_(stream) {
  if (gated_stream.exchange(stream) != nullptr) fail("two gates are closed at once");
  device().stall(stream);
}

void Gate::open() {
  gated_stream = nullptr;
  device().resume(stream_);
}

Task::Task(Until until, std::function<void()> call) : until_(until) {
  static const gpulease_wait_hooks hooks = {sizeof hooks, nullptr, before_blocking,
                                            [](void *, void *) {}};
  static const gpulease_status hooked = gpulease_wait_hooks_add(&hooks);
  if (hooked != GPULEASE_OK) fail(gpulease_last_error());

  thread_ = std::thread([this, call = std::move(call)] {
    this_task = this;
    call();
    note(Stop::kReturned);
  });
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return first_stop_ != Stop::kNotYet; });
}

void Task::finish() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    until_ = kReturn;
  }
  changed_.notify_all();
  thread_.join();
}

void *Task::before_blocking(void *) {
  if (this_task != nullptr) this_task->note(Stop::kBlocked);
  return nullptr;
}

void Task::note(Stop stop) {
  const std::lock_guard lock(mutex_);
  if (first_stop_ == Stop::kNotYet) first_stop_ = stop;
  changed_.notify_all();
}

}  // namespace demo
