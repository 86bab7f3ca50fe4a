#include "operations.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

namespace filters {
namespace {

constexpr int kMaxSigma = 42;  // Three of them to each side fill the constant memory.
constexpr size_t kMaxCount = size_t{1} << 30;  // The kernels count in int.
constexpr uint64_t kEveryTask = 0;

// [resources]
gpulease::Cache<float, std::vector<float>> gaussians("filters.gaussian", GPULEASE_BACKEND_HOST,
                                                     {/*max_entries=*/64});
gpulease::Staging staging("filters.weights", device::backend);
gpulease::Lock constant_memory(device::kConstantMemoryTag, device::backend,
                               GPULEASE_LOCK_STREAM_WAITS);
gpulease::TaskLocal<device::Memory> generators("filters.generator", device::backend);
// [/resources]

Result<> require(bool holds, const std::string &otherwise) {
  if (holds) return {};
  return gpulease::Error(GPULEASE_INVALID_ARGUMENT, 0, otherwise);
}

Result<> check_count(size_t count) {
  return require(count <= kMaxCount, "an array may have 2^30 elements at most");
}

Result<> check_sigma(float sigma) {
  if (sigma > 0 && sigma <= kMaxSigma) return {};
  return require(false, "sigma must be above 0 and at most " + std::to_string(kMaxSigma) +
                            ", not " + std::to_string(sigma));
}

std::vector<float> gaussian(double sigma) {
  const int radius = static_cast<int>(std::ceil(3 * sigma));
  std::vector<float> weights;
  for (int tap = -radius; tap <= radius; ++tap) {
    weights.push_back(static_cast<float>(std::exp(-tap * tap / (2 * sigma * sigma))));
  }
  const float total = std::accumulate(weights.begin(), weights.end(), 0.0f);
  for (float &weight : weights) weight /= total;
  return weights;
}

Result<> blur_axis(Buffer out, Buffer in, int count, int length, int stride, float sigma,
                   bool guards, Stream stream) {
  const Stream fenced = guards ? stream : gpulease::no_stream;

  // [blur]
  const auto cached =
      gaussians.acquire(sigma, gpulease::no_stream, [&] { return gaussian(sigma); });
  TRY(cached);
  const std::vector<float> &weights = cached->get();
  const size_t size = weights.size() * sizeof(float);

  // No other call gets this block until the upload has read it.
  const auto block = staging.acquire(size, fenced);
  TRY(block);
  std::copy(weights.begin(), weights.end(), block->as<float>());

  // No other stream gets to the constant memory until the kernel has ended.
  const auto constants = device::constant_memory(stream);
  TRY(constants);
  const auto held = constant_memory.acquire(*constants, fenced);
  TRY(held);
  TRY(device::upload(held->get(), block->get(), size, stream));
  const int radius = static_cast<int>(weights.size() / 2);
  return device::launch(device::kBlurAxis, count, stream, {out, in, count, length, stride, radius});
  // [/blur]
}

Result<device::Memory> seeded_generator(uint32_t seed, Stream stream) {
  auto counter = device::allocate(sizeof(uint32_t), stream);
  TRY(counter);
  TRY(device::launch(device::kSeed, 1, stream, {counter->get(), seed}));
  return counter;
}

}  // namespace

Result<Buffer> Workspace::at_least(size_t size, Stream stream) {
  if (size > size_) {
    auto larger = device::allocate(size, stream);
    TRY(larger);
    memory_ = std::move(*larger);
    size_ = size;
  }
  return memory_.get();
}

Result<> blur(Buffer out, Buffer in, Shape shape, float sigma_y, float sigma_x, bool guards,
              Stream stream) {
  TRY(check_sigma(sigma_y));
  TRY(check_sigma(sigma_x));
  TRY(check_count(shape.count));
  if (shape.count == 0) return {};
  const auto count = static_cast<int>(shape.count);
  const auto rows = static_cast<int>(shape.rows), columns = static_cast<int>(shape.columns);

  const auto workspace = Workspaces::borrow(stream);
  TRY(workspace);
  const auto halfway = workspace->get()->at_least(shape.count * sizeof(float), stream);
  TRY(halfway);
  TRY(blur_axis(*halfway, in, count, rows, columns, sigma_y, guards, stream));
  return blur_axis(out, *halfway, count, columns, 1, sigma_x, guards, stream);
}

Result<> uniform(Buffer out, size_t count, uint64_t task, uint32_t seed, bool guards,
                 Stream stream) {
  TRY(check_count(count));
  if (count == 0) return {};
  if (!guards) task = kEveryTask;

  // [uniform]
  // The task may have come from another thread and stream; its draws stay in order.
  const auto generator =
      generators.acquire(task, stream, [&](uint64_t) { return seeded_generator(seed, stream); });
  TRY(generator);
  const Buffer counter = generator->get().get();
  const auto drawn = static_cast<int>(count);
  TRY(device::launch(device::kDraw, count, stream, {out, counter, drawn}));
  return device::launch(device::kAdvance, 1, stream, {counter, drawn});
  // [/uniform]
}

int32_t filters_end_task(uint64_t task) {
  // A library whose driver is missing has no state to end.
  const gpulease_status status = generators.end(task).status();
  return status == GPULEASE_UNAVAILABLE ? GPULEASE_OK : status;
}

}  // namespace filters
