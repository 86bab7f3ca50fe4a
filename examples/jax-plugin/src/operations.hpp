// The plugin's work, for either driver. Each operation only queues it on the stream.
#pragma once

#include <cstdint>

#include "device.hpp"

namespace filters {

using device::Buffer;
using device::Stream;
using gpulease::Result;

// Device memory for one operation's intermediate results. Like a BLAS handle, it stays with its
// stream, so the next borrower's work comes after the last one's.
class Workspace {
 public:
  Result<Buffer> at_least(size_t size, Stream stream);

 private:
  device::Memory memory_;
  size_t size_ = 0;
};

struct WorkspaceTag {
  using handle_type = Workspace *;
  using stream_type = Stream;
  static constexpr const char *name = "filters.workspace";
  static constexpr gpulease::Backend backend = device::backend;
  static void create(Workspace **workspace) { *workspace = new Workspace; }
  static void destroy(Workspace *workspace) { delete workspace; }
};

using Workspaces = gpulease::Pool<WorkspaceTag>;

// A stack of images in row-major order.
struct Shape {
  size_t count;  // Of all pixels.
  int64_t rows;
  int64_t columns;
};

// With `guards` false, these keep only what hand-written code tends to have: exclusion on the host,
// which ends when the work is queued, and one generator for all tasks. That is for the tests to
// show wrong results with; a real plugin has no such switch.

Result<> blur(Buffer out, Buffer in, Shape shape, float sigma_y, float sigma_x, bool guards,
              Stream stream);

// Writes the next `count` numbers of the task's generator on this device, which starts from `seed`.
Result<> uniform(Buffer out, size_t count, uint64_t task, uint32_t seed, bool guards,
                 Stream stream);

// Destroys the task's generators. Returns a gpulease_status.
extern "C" __attribute__((visibility("default"))) int32_t filters_end_task(uint64_t task);

}  // namespace filters
