#include <numeric>
#include <vector>

#include "support.hpp"

namespace {
constexpr size_t staging_bound = 64 << 10;
gpulease::Staging staging("test.staging", GPULEASE_BACKEND_HOST, staging_bound);
}  // namespace

TEST(a_queued_copy_sees_its_own_bytes) {
  int device[2] = {};
  auto stream = new_stream();
  CHECK_SUCCEEDS(stream.stall());
  for (int i = 0; i < 2; i++) {
    const auto block = staging.acquire(sizeof(int), stream.get());
    CHECK_LE(sizeof(int), block->size());
    *block->as<int>() = i + 10;
    CHECK_SUCCEEDS(stream.copy(&device[i], block->get(), sizeof(int)));
  }
  CHECK_SUCCEEDS(stream.resume());
  CHECK_SUCCEEDS(stream.synchronize());
  CHECK_EQ(device[0], 10);
  CHECK_EQ(device[1], 11);
}

TEST(an_added_stream_holds_the_block_back) {
  const auto stream = new_stream();
  auto added = new_stream();
  CHECK_SUCCEEDS(added.stall());
  gpulease::Block block = staging.acquire(staging_bound, stream.get()).value();
  CHECK_SUCCEEDS(block.add_stream(added.get()));
  block = {};
  CHECK_EQ(block.size(), 0);
  CHECK_STATUS(staging.acquire(1, stream.get(), std::chrono::milliseconds(5)).status(),
               GPULEASE_TIMEOUT);
  CHECK_SUCCEEDS(added.resume());
  CHECK_SUCCEEDS(staging.acquire(1, stream.get()));
}

TEST(a_request_over_the_bound_fails_at_once) {
  CHECK_FAILS(staging.acquire(staging_bound + 1, gpulease::no_stream), GPULEASE_OUT_OF_MEMORY, 0,
              "test.staging");
}

TEST(a_copy_larger_than_the_bound_goes_there_and_back) {
  std::vector<int> source(staging_bound), device(source.size() + 1), back(source.size());
  std::iota(source.begin(), source.end(), 1);
  const size_t size = source.size() * sizeof(int);
  const auto stream = new_stream();
  CHECK_SUCCEEDS(staging.upload(device.data(), sizeof(int), source.data(), size, stream.get()));
  CHECK_SUCCEEDS(staging.download(back.data(), device.data(), sizeof(int), size, stream.get()));
  CHECK(back == source);
  CHECK_EQ(device[0], 0);
  CHECK_LE(staging.stats()->peak_bytes, staging_bound);
  CHECK_SUCCEEDS(staging.close());
}
