// Two copies of the library in one process would have two sets of locks.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "harness.h"

static const gpulease_lock_config config = {.struct_size = sizeof config, .tag = "copies"};

typedef struct {
  gpulease_status (*lock_open)(const gpulease_lock_config *config, gpulease_lock **out);
  const char *(*last_error)(void);
} copy;

static const copy first = {gpulease_lock_open, gpulease_last_error};

static copy load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) FAIL("%s", dlerror());
  copy loaded;
  *(void **)&loaded.lock_open = dlsym(library, "gpulease_lock_open");
  *(void **)&loaded.last_error = dlsym(library, "gpulease_last_error");
  return loaded;
}

// Opens a lock in that copy, and returns what it wrote to standard error meanwhile.
static const char *open_lock(copy in, gpulease_status expected) {
  static char printed[8192];
  FILE *capture = tmpfile();
  int saved = dup(STDERR_FILENO);
  CHECK(capture != NULL && saved >= 0 && dup2(fileno(capture), STDERR_FILENO) >= 0);
  gpulease_lock *lock;
  gpulease_status status = in.lock_open(&config, &lock);
  CHECK(dup2(saved, STDERR_FILENO) >= 0 && close(saved) == 0);

  rewind(capture);
  printed[fread(printed, 1, sizeof printed - 1, capture)] = '\0';
  fclose(capture);
  CHECK_STATUS(status, expected);
  return printed;
}

static void check_names_both_paths_and_the_remedy(const char *text) {
  const char *const wanted[] = {LIBRARY_PATH, RENAMED_PATH, "--exclude"};
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    if (strstr(text, wanted[i]) == NULL) FAIL("\"%s\" lacks %s", text, wanted[i]);
  }
}

TEST(one_copy_loaded_twice_is_not_reported) {
  CHECK_EQ(strlen(open_lock(load(LIBRARY_PATH), GPULEASE_OK)), 0);
}

TEST_MARKED(the_later_copy_refuses_and_says_why, TEST_LEAKS) {
  open_lock(first, GPULEASE_OK);
  copy second = load(RENAMED_PATH);
  check_names_both_paths_and_the_remedy(open_lock(second, GPULEASE_CONFLICT));
  check_names_both_paths_and_the_remedy(second.last_error());
  open_lock(second, GPULEASE_CONFLICT);
  open_lock(first, GPULEASE_OK);
}

TEST_MARKED(the_later_copy_refuses_even_if_it_is_used_first, TEST_LEAKS) {
  check_names_both_paths_and_the_remedy(open_lock(load(RENAMED_PATH), GPULEASE_CONFLICT));
  open_lock(first, GPULEASE_OK);
}

TEST_MARKED(when_told_to_warn_the_later_copy_works_and_still_says_why, TEST_LEAKS) {
  setenv("GPULEASE_SECOND_COPY", "warn", 1);
  check_names_both_paths_and_the_remedy(open_lock(load(RENAMED_PATH), GPULEASE_OK));
}
