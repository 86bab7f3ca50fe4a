// The demo's exit status, for faults with made-up outcomes.
#include "report.hpp"

#include <cstdio>

#include "devices/devices.hpp"

namespace {

demo::Outcome without, with;

int status_for(demo::Outcome shipped, demo::Outcome guarded) {
  without = shipped;
  with = guarded;
  const auto schedule = [](const demo::Stage &stage) {
    return stage.linalg.half() == demo::Half::kShipped ? without : with;
  };
  return demo::run_and_report({{"made up", "", "", "a call waited", schedule}}, false);
}

}  // namespace

int main() {
  demo::set_device(demo::open_host_device());
  const demo::Outcome right{{0, 9}, {0, 9}}, wrong{{1, 9}, {0, 9}}, slow{{0, 9}, {1, 9}};
  const bool as_promised = status_for(wrong, right) == 0 && status_for(right, right) == 1 &&
                           status_for(wrong, wrong) == 1 && status_for(wrong, slow) == 1;
  if (!as_promised) std::puts("the last table got the wrong exit status");
  return as_promised ? 0 : 1;
}
