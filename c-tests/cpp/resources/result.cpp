#include <sys/wait.h>
#include <unistd.h>

#include <any>
#include <csignal>
#include <string>

#include "support.hpp"

using gpulease::Timeout;

static_assert(gpulease::forever.nanoseconds() == GPULEASE_FOREVER);
static_assert(Timeout(std::chrono::milliseconds(2)).nanoseconds() == 2'000'000);
static_assert(Timeout(std::chrono::duration<double>(0.5)).nanoseconds() == 500'000'000);
static_assert(Timeout(std::chrono::nanoseconds(-1)).nanoseconds() == 0, "a deadline has passed");
static_assert(Timeout(std::chrono::hours::max()).nanoseconds() == GPULEASE_FOREVER);

// What `body` prints before it aborts, in a child process.
static std::string last_words(void (*body)()) {
  int ends[2];
  CHECK_EQ(pipe(ends), 0);
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    body();
    _exit(0);
  }
  close(ends[1]);
  std::string words;
  for (char byte; read(ends[0], &byte, 1) == 1;) words += byte;
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  return words;
}

TEST(reading_what_is_not_there_aborts_with_the_reason) {
  using gpulease::Result;
  CHECK_CONTAINS(last_words([] { Result<int>(gpulease::failure(1, "why")).value(); }), "why");
  CHECK_CONTAINS(last_words([] { Result<>(gpulease::failure(1, "why")).value(); }), "why");
  CHECK_CONTAINS(last_words([] { Result<int>(1).error(); }), "succeeded");
  CHECK_CONTAINS(last_words([] {
                   const gpulease::Lease<int &> empty;
                   empty.get();
                 }),
                 "empty");
}

TEST(an_error_keeps_its_text_through_later_failures) {
  Fake::create_code = 7;
  const auto failed = gpulease::Pool<Fake>::borrow(nullptr);
  CHECK_STATUS(gpulease::report(99).status(), GPULEASE_INVALID_ARGUMENT);
  CHECK_FAILS(failed, GPULEASE_CALLBACK_FAILED, 7, "test.fake");
}

TEST(a_type_that_converts_from_anything_does_not_swallow_an_error) {
  gpulease::Result<std::any> failed = gpulease::failure(4, "why");
  const gpulease::Result<std::any> copy = failed;
  CHECK_FAILS(copy, GPULEASE_CALLBACK_FAILED, 4, "why");
}

TEST(the_report_names_each_resource) {
  CHECK_SUCCEEDS(gpulease::Pool<Fake>::borrow(nullptr));
  CHECK_CONTAINS(*gpulease::report(), "test.fake");
  CHECK_CONTAINS(*gpulease::report(GPULEASE_REPORT_JSON), "\"test.fake\"");
}
