#ifndef GPULEASE_TESTS_CHILD_H
#define GPULEASE_TESTS_CHILD_H

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "resource.h"

// Runs `body` in a forked child, and gives its exit status, which is 0 if `body` returns.
static inline int status_of_child(void (*body)(void *argument), void *argument) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    body(argument);
    _exit(0);
  }
  int status;
  CHECK_EQ(waitpid(child, &status, 0), child);
  CHECK(WIFEXITED(status));
  return WEXITSTATUS(status);
}

#endif
