// What the C++ tests share: checks on results, and a library whose handles keep a record.
#ifndef GPULEASE_TESTS_CPP_SUPPORT_HPP
#define GPULEASE_TESTS_CPP_SUPPORT_HPP

#include <atomic>
#include <chrono>
#include <gpulease/gpulease.hpp>
#include <string_view>

#include "gates.h"
#include "harness.h"

inline constexpr std::chrono::seconds at_once{0};

inline void check_contains(const char *file, int line, std::string_view text, const char *part) {
  if (text.find(part) != std::string_view::npos) return;
  test_fail(file, line, "'%.*s' does not contain '%s'", static_cast<int>(text.size()), text.data(),
            part);
}

#define CHECK_CONTAINS(text, part) check_contains(__FILE__, __LINE__, (text), (part))
#define CHECK_SUCCEEDS(call) CHECK_OK((call).status())

// Checks a result's status, the vendor's code and a part of the message.
#define CHECK_FAILS(call, wanted_status, wanted_code, part) \
  do {                                                      \
    const auto &failed_ = (call);                           \
    CHECK_STATUS(failed_.status(), wanted_status);          \
    CHECK_EQ(failed_.error().code(), wanted_code);          \
    CHECK_CONTAINS(failed_.error().message(), part);        \
  } while (false)

inline gpulease::HostStream new_stream(uint32_t device = 0) {
  return gpulease::HostStream::create(device).value();
}

template <class Body>
void in_threads(unsigned count, Body body) {
  threads_run(
      count, [](void *shared, unsigned index) { (*static_cast<Body *>(shared))(index); }, &body);
}

struct FakeHandle {
  void *stream = nullptr;
  int mode = 0;
};

// A tag, and a base for others. Each test has a process of its own, so the counts start at zero.
struct Fake {
  using handle_type = FakeHandle *;
  using stream_type = void *;
  static constexpr const char *name = "test.fake";
  static constexpr uint32_t backend = GPULEASE_BACKEND_HOST;

  static inline std::atomic<int> created, destroyed, create_code;

  static int create(FakeHandle **handle) {
    if (create_code != 0) return create_code;
    ++created;
    *handle = new FakeHandle;
    return 0;
  }
  static void destroy(FakeHandle *handle) {
    ++destroyed;
    delete handle;
  }
  static void bind(FakeHandle *handle, void *stream) { handle->stream = stream; }
};

// A value that can be neither copied nor moved, and is counted while it lives.
struct Counted {
  static inline std::atomic<int> alive;

  explicit Counted(int initial) : number(initial) { ++alive; }
  Counted(const Counted &) = delete;
  ~Counted() { --alive; }

  int number;
};

#endif
