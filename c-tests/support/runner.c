// The list of tests, and the main function that gives each a fresh process.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

enum { MAX_TESTS = 1024, MAX_DEFERRED = 16, SKIP_CODE = 77 };
typedef enum { PASSED, SKIPPED, FAILED } outcome;

typedef struct {
  char name[160];
  void (*body)(void);
  unsigned marks;
} test;

static test tests[MAX_TESTS];
static size_t test_count;
static void (*deferred[MAX_DEFERRED])(void);
static size_t deferred_count;

void test_register(const char *file, const char *name, void (*body)(void), unsigned marks) {
  CHECK(test_count < MAX_TESTS);
  const char *slash = strrchr(file, '/');
  const char *topic = slash == NULL ? file : slash + 1;
  test *added = &tests[test_count++];
  snprintf(added->name, sizeof added->name, "%.*s.%s", (int)strcspn(topic, "."), topic, name);
  added->body = body;
  added->marks = marks;
}

void test_defer(void (*check)(void)) {
  CHECK(deferred_count < MAX_DEFERRED);
  deferred[deferred_count++] = check;
}

static bool selects(const char *pattern, const test *candidate) {
  size_t length = strlen(pattern);
  bool is_topic = length > 0 && pattern[length - 1] == '.';
  return strncmp(pattern, candidate->name, length + !is_topic) == 0;
}

static int run_here(const char *name) {
  for (size_t i = 0; i < test_count; i++) {
    if (strcmp(tests[i].name, name) != 0) continue;
    tests[i].body();
    while (deferred_count > 0) deferred[--deferred_count]();
    return 0;
  }
  fprintf(stderr, "no test is named '%s'\n", name);
  return 2;
}

static void add_sanitizer_option(const char *variable, const char *option) {
  const char *given = getenv(variable);
  char joined[4096];
  snprintf(joined, sizeof joined, "%s:%s", given == NULL ? "" : given, option);
  setenv(variable, joined, 1);
}

// Checkers read their options when a program starts, so the child executes this one again.
__attribute__((noreturn)) static void become(const char *program, const test *chosen) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (chosen->marks & TEST_MISUSES) unsetenv("GPULEASE_CHECK");
  if (chosen->marks & TEST_RACES) add_sanitizer_option("TSAN_OPTIONS", "report_bugs=0");
  if (chosen->marks & TEST_LEAKS) add_sanitizer_option("ASAN_OPTIONS", "detect_leaks=0");
  execl("/proc/self/exe", program, "--here", chosen->name, (char *)NULL);
  perror("cannot start the test");
  _exit(2);
}

static void interrupt_wait(int signal_number) { (void)signal_number; }

static outcome run_in_child(const char *program, const test *chosen) {
  unsigned seconds = (unsigned)test_option("GPULEASE_TEST_TIMEOUT", 60);
  fflush(NULL);
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) become(program, chosen);

  struct sigaction action = {.sa_handler = interrupt_wait};
  sigaction(SIGALRM, &action, NULL);
  alarm(seconds);
  int status;
  if (waitpid(child, &status, 0) != child) {
    fprintf(stderr, "hung: still running after %u seconds\n", seconds);
    kill(child, SIGKILL);
    waitpid(child, &status, 0);
    return FAILED;
  }
  alarm(0);
  if (WIFSIGNALED(status)) {
    fprintf(stderr, "ended by a signal: %s\n", strsignal(WTERMSIG(status)));
    return FAILED;
  }
  return WEXITSTATUS(status) == 0 ? PASSED : WEXITSTATUS(status) == SKIP_CODE ? SKIPPED : FAILED;
}

int main(int argc, char **argv) {
  if (argc == 3 && strcmp(argv[1], "--here") == 0) return run_here(argv[2]);
  if (argc == 2 && strcmp(argv[1], "--list") == 0) {
    for (size_t i = 0; i < test_count; i++) puts(tests[i].name);
    return 0;
  }

  static const char *const labels[] = {"passed ", "SKIPPED", "FAILED "};
  size_t counts[3] = {0};
  for (size_t i = 0; i < test_count; i++) {
    bool chosen = argc == 1;
    for (int j = 1; j < argc; j++) chosen = chosen || selects(argv[j], &tests[i]);
    if (!chosen) continue;
    outcome result = run_in_child(argv[0], &tests[i]);
    counts[result]++;
    printf("%s %s\n", labels[result], tests[i].name);
  }
  if (counts[PASSED] + counts[SKIPPED] + counts[FAILED] == 0) {
    fputs("no test has such a name; --list prints them\n", stderr);
    return 2;
  }
  printf("%zu passed, %zu skipped, %zu failed\n", counts[PASSED], counts[SKIPPED], counts[FAILED]);
  return counts[FAILED] > 0 ? 1 : counts[PASSED] > 0 ? 0 : SKIP_CODE;
}
