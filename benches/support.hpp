// Resources and PoCL queues for the benchmarks. They live as long as the process.
#pragma once

#include <CL/cl.h>
#include <benchmark/benchmark.h>
#include <gpulease/gpulease.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

// For gpulease's and the drivers' calls alike.
#define MUST(call)                                                                             \
  do {                                                                                         \
    if (const int code_ = (call); __builtin_expect(code_ != 0, 0)) ::bench::die(#call, code_); \
  } while (false)

namespace bench {

using benchmark::DoNotOptimize;
using benchmark::State;
using Clock = std::chrono::steady_clock;
using Key = std::array<uint64_t, 4>;

[[noreturn]] inline void die(const char *call, int code) {
  std::fprintf(stderr, "%s gave %d. %s\n", call, code, gpulease_last_error());
  std::_Exit(1);
}

inline double nanoseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

inline double percentile(std::vector<double> &samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  return samples[static_cast<size_t>(fraction * static_cast<double>(samples.size() - 1))];
}

struct Pocl {
  cl_device_id device;
  cl_context context;
  std::vector<cl_command_queue> queues;

  Pocl() {
    cl_platform_id platform;
    cl_int code;
    MUST(clGetPlatformIDs(1, &platform, nullptr));
    MUST(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &code);
    MUST(code);
    while (queues.size() < 1000) {
      queues.push_back(clCreateCommandQueue(context, device, 0, &code));
      MUST(code);
    }
  }
};

inline Pocl &pocl() {
  static auto *const one = new Pocl;
  return *one;
}

inline cl_command_queue queue(size_t number) { return pocl().queues[number]; }

// A config for a resource that no other benchmark shares.
template <class Config>
Config fresh_config(uint32_t kind = GPULEASE_BACKEND_OPENCL) {
  static std::atomic<int> count;
  static thread_local std::string tag;
  tag = "bench-" + std::to_string(++count);
  Config config{};
  config.struct_size = sizeof config;
  config.tag = tag.c_str();
  MUST(gpulease_backend_open(kind, &config.backend));
  return config;
}

inline int32_t create_nothing(void *, const gpulease_request *, void **value) {
  *value = nullptr;
  return 0;
}

inline gpulease_pool *new_pool(uint32_t cap = 0, gpulease_create_fn create = create_nothing) {
  auto config = fresh_config<gpulease_pool_config>();
  config.create = create;
  config.max_handles = cap;
  gpulease_pool *pool;
  MUST(gpulease_pool_open(&config, &pool));
  return pool;
}

inline gpulease_lock *new_lock(uint32_t mode = GPULEASE_LOCK_PLAIN) {
  auto config = fresh_config<gpulease_lock_config>();
  config.mode = mode;
  gpulease_lock *lock;
  MUST(gpulease_lock_open(&config, &lock));
  return lock;
}

inline gpulease_cache *new_cache() {
  auto config = fresh_config<gpulease_cache_config>();
  config.create = create_nothing;
  gpulease_cache *cache;
  MUST(gpulease_cache_open(&config, &cache));
  return cache;
}

inline gpulease_staging *new_staging(uint32_t kind, size_t max_bytes = 0) {
  auto config = fresh_config<gpulease_staging_config>(kind);
  config.max_bytes = max_bytes;
  gpulease_staging *staging;
  MUST(gpulease_staging_open(&config, &staging));
  return staging;
}

// Releases what `acquire(&lease)` gives, having read its value.
template <class Acquire>
inline void cycle(Acquire acquire) {
  gpulease_lease lease;
  MUST(acquire(&lease));
  void *value = lease.value;
  DoNotOptimize(value);
  MUST(gpulease_release(&lease));
}

inline void use(gpulease_pool *pool, void *stream) {
  cycle([&](auto out) { return gpulease_pool_acquire(pool, stream, GPULEASE_FOREVER, out); });
}

inline void use(gpulease_lock *lock, const void *object) {
  cycle([&](auto out) {
    return gpulease_lock_acquire(lock, object, GPULEASE_NO_STREAM, GPULEASE_FOREVER, out);
  });
}

inline void use(gpulease_cache *cache, const Key &key, void *stream) {
  cycle([&](auto out) {
    return gpulease_cache_acquire(cache, &key, sizeof key, nullptr, stream, GPULEASE_FOREVER, out);
  });
}

}  // namespace bench
