// This file is compiled with a header that claims to be from the next minor release.
#include <gpulease/gpulease.hpp>
#include <string>

#include "harness.h"

namespace {

void check_names_both_versions_and_the_library(const std::string &message) {
  for (const char *wanted : {HEADER_VERSION, LIBRARY_VERSION, LIBRARY_PATH}) {
    if (message.find(wanted) == std::string::npos) FAIL("\"%s\" lacks %s", message.c_str(), wanted);
  }
}

}  // namespace

TEST(a_c_plugin_that_asks_is_told_that_the_library_is_too_old) {
  CHECK_STATUS(gpulease_check_version(GPULEASE_VERSION), GPULEASE_UNAVAILABLE);
  check_names_both_versions_and_the_library(gpulease_last_error());
}

TEST(a_cpp_plugin_is_told_on_first_use) {
  gpulease::Lock lock("newer.lock");
  const auto lease = lock.acquire(&lock);
  CHECK_STATUS(lease.status(), GPULEASE_UNAVAILABLE);
  check_names_both_versions_and_the_library(lease.error().message());
}

TEST(a_newer_patch_release_is_no_obstacle) {
  CHECK_OK(gpulease_check_version(gpulease_version() + 1));
}
