// What a running test calls: checks, skips and small measurements.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

static _Thread_local char note[256];

void test_note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(note, sizeof note, format, arguments);
  va_end(arguments);
}

// Other threads may be anywhere, so no exit handler may run.
__attribute__((noreturn)) static void leave(int code) {
  fputc('\n', stderr);
  fflush(NULL);
  _exit(code);
}

void test_skip(const char *reason, ...) {
  va_list arguments;
  va_start(arguments, reason);
  fputs("skipped: ", stderr);
  vfprintf(stderr, reason, arguments);
  va_end(arguments);
  leave(77);
}

void test_fail(const char *file, int line, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s:%d: ", file, line);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  if (note[0] != '\0') fprintf(stderr, "\n  case: %s", note);
  const char *error = gpulease_last_error();
  if (error != NULL && error[0] != '\0') {
    fprintf(stderr, "\n  last error (code %d): %s", gpulease_last_error_code(), error);
  }
  leave(1);
}

void test_compare(const char *file, int line, const char *left_text, int64_t left,
                  const char *relation, const char *right_text, int64_t right) {
  bool holds = relation[0] == '='   ? left == right
               : relation[0] == '!' ? left != right
                                    : left <= right;
  if (holds) return;
  test_fail(file, line, "%s %s %s is false: they are %" PRId64 " and %" PRId64, left_text, relation,
            right_text, left, right);
}

void test_status(const char *file, int line, const char *call, gpulease_status got,
                 gpulease_status wanted) {
  if (got == wanted) return;
  test_fail(file, line, "%s gave %s, not %s", call, gpulease_status_name(got),
            gpulease_status_name(wanted));
}

void test_message(const char *file, int line, const char *text) {
  if (strstr(gpulease_last_error(), text) != NULL) return;
  test_fail(file, line, "the message does not contain '%s'", text);
}

uint64_t test_option(const char *variable, uint64_t fallback) {
  const char *text = getenv(variable);
  if (text == NULL) return fallback;
  char *end;
  long long value = strtoll(text, &end, 10);
  if (*end != '\0' || value <= 0) FAIL("%s is '%s', not a positive number", variable, text);
  return (uint64_t)value;
}

// SplitMix64.
uint64_t test_random(uint64_t *state) {
  uint64_t mixed = *state += 0x9e3779b97f4a7c15u;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9u;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111ebu;
  return mixed ^ (mixed >> 31);
}

uint64_t test_resident_bytes(void) {
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(file != NULL);
  uint64_t total_pages, resident_pages;
  CHECK_EQ(fscanf(file, "%" SCNu64 " %" SCNu64, &total_pages, &resident_pages), 2);
  fclose(file);
  return resident_pages * (uint64_t)sysconf(_SC_PAGESIZE);
}
