#pragma once

#include "faults.hpp"

namespace demo {

// Runs each fault on device(), and prints the table. Returns the exit status: 0 only if each gave
// wrong results without gpulease (unless `guarded_only`), and none with it.
int run_and_report(const std::vector<Fault> &faults, bool guarded_only);

}  // namespace demo
