// Named tests, each run in a process of its own, and the checks that they make.
//
//   program              runs every test
//   program pool. a.b    runs the tests whose names start with "pool." and the test "a.b"
//   program --list       prints the names
//   program --here a.b   runs one test in this process, for a debugger
//
// A test is named "<file>.<function>". The program exits with 77 when all that ran were skipped.
// GPULEASE_TEST_TIMEOUT is the number of seconds after which a test counts as hung (60).
#ifndef GPULEASE_TESTS_HARNESS_H
#define GPULEASE_TESTS_HARNESS_H

#include <gpulease/gpulease.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// 1 in a build with AddressSanitizer or ThreadSanitizer, which replace malloc and multiply memory.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TEST_SANITIZED 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TEST_SANITIZED 1
#endif
#endif
#ifndef TEST_SANITIZED
#define TEST_SANITIZED 0
#endif

// What a test does on purpose. Each mark turns off, for that test, the one checker that would
// rightly report it.
enum {
  TEST_MISUSES = 1,  // breaks a rule that GPULEASE_CHECK reports
  TEST_RACES = 2,    // has a data race that ThreadSanitizer reports
  TEST_LEAKS = 4,    // leaves memory that LeakSanitizer reports
};

#define TEST_MARKED(name, marks)                                   \
  static void name(void);                                          \
  __attribute__((constructor)) static void register_##name(void) { \
    test_register(__FILE__, #name, name, marks);                   \
  }                                                                \
  static void name(void)
#define TEST(name) TEST_MARKED(name, 0)

void test_register(const char *file, const char *name, void (*body)(void), unsigned marks);

// Runs `check` after the test's body has returned, latest first.
void test_defer(void (*check)(void));

// Both end the test's process, from any thread.
__attribute__((noreturn, format(printf, 1, 2))) void test_skip(const char *reason, ...);
__attribute__((noreturn, format(printf, 3, 4))) void test_fail(const char *file, int line,
                                                               const char *format, ...);

// Names the case that a loop has reached; a later failure prints it.
__attribute__((format(printf, 1, 2))) void test_note(const char *format, ...);

// The positive number in an environment variable, or `fallback` when it is unset.
uint64_t test_option(const char *variable, uint64_t fallback);

// The next number of a seeded sequence.
uint64_t test_random(uint64_t *state);

// The process's resident memory, in bytes.
uint64_t test_resident_bytes(void);

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define SKIP_UNLESS(condition, reason) ((condition) ? (void)0 : test_skip("%s", reason))
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

// These compare integers or pointers, and print both sides.
#define CHECK_EQ(a, b) test_compare(__FILE__, __LINE__, #a, (int64_t)(a), "==", #b, (int64_t)(b))
#define CHECK_NE(a, b) test_compare(__FILE__, __LINE__, #a, (int64_t)(a), "!=", #b, (int64_t)(b))
#define CHECK_LE(a, b) test_compare(__FILE__, __LINE__, #a, (int64_t)(a), "<=", #b, (int64_t)(b))

// These check a call's status, and print gpulease_last_error() when it is another.
#define CHECK_STATUS(call, status) test_status(__FILE__, __LINE__, #call, (call), (status))
#define CHECK_OK(call) CHECK_STATUS(call, GPULEASE_OK)

// Checks that this thread's last error contains `text`.
#define CHECK_MESSAGE(text) test_message(__FILE__, __LINE__, (text))

void test_compare(const char *file, int line, const char *left_text, int64_t left,
                  const char *relation, const char *right_text, int64_t right);
void test_status(const char *file, int line, const char *call, gpulease_status got,
                 gpulease_status wanted);
void test_message(const char *file, int line, const char *text);

#ifdef __cplusplus
}
#endif

#endif
