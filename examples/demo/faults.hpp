#pragma once

#include <string>
#include <vector>

#include "loader.hpp"

namespace demo {

// How often something went wrong, out of how many chances.
struct Count {
  unsigned bad = 0;
  unsigned total = 0;

  void add(bool went_wrong) {
    bad += went_wrong ? 1 : 0;
    ++total;
  }
};

struct Outcome {
  Count wrong_results;
  Count needless_waits;  // Only where the fault has a `needless_wait`.
};

// What a schedule works with. One schedule drives both halves of the plugins.
struct Stage {
  Plugin linalg;
  Plugin imaging;
  Stream first;
  Stream second;
  Stream bystander;
};

struct Fault {
  const char *what;
  const char *shipped_in;
  const char *guard;
  const char *needless_wait;  // A wait that the guard promises not to cause, or null.
  Outcome (*schedule)(const Stage &stage);
};

const std::vector<Fault> &faults();

}  // namespace demo
