#include "report.hpp"

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <optional>

namespace demo {
namespace {

struct Row {
  const Fault *fault;
  std::optional<Outcome> without;
  Outcome with;
};

// No schedule waits on a clock. This only turns a deadlock into a failure.
void fail_if_stuck() {
  std::signal(SIGALRM, [](int) {
    constexpr char kMessage[] = "demo: a schedule has not ended after two minutes\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, kMessage, sizeof kMessage - 1);
    _exit(2);
  });
  alarm(120);
}

Outcome run(const Fault &fault, Half half) {
  static const Stream streams[] = {device().create_stream(), device().create_stream(),
                                   device().create_stream()};
  fail_if_stuck();
  const Outcome outcome =
      fault.schedule({Plugin(DEMO_LINALG_PLUGIN, half), Plugin(DEMO_IMAGING_PLUGIN, half),
                      streams[0], streams[1], streams[2]});
  alarm(0);
  return outcome;
}

std::string text(const Count &count) {
  return std::to_string(count.bad) + " of " + std::to_string(count.total);
}

void print_row(const char *fault, const char *shipped_in, const char *guard,
               const std::string &without, const std::string &with) {
  std::printf("%-27s  %-11s  %-18s %9s %9s\n", fault, shipped_in, guard, without.c_str(),
              with.c_str());
  std::fflush(stdout);
}

// What is amiss with a row, or null.
const char *amiss(const Row &row) {
  if (row.with.wrong_results.bad > 0) return "wrong results with gpulease";
  if (row.with.needless_waits.bad > 0) return "needless waits with gpulease";
  if (row.without && row.without->wrong_results.bad == 0) {
    return "the fault did not show without gpulease";
  }
  return nullptr;
}

}  // namespace

int run_and_report(const std::vector<Fault> &faults, bool guarded_only) {
  std::printf("Two plugins, loaded with dlopen, on %s.\n\n", device().description().c_str());
  std::printf("%80s\n", "Wrong results");
  print_row("Fault", "Shipped in", "gpulease's guard", "without", "with");
  std::puts(std::string(80, '-').c_str());

  std::vector<Row> rows;
  for (const Fault &fault : faults) {
    Row &row = rows.emplace_back(Row{&fault, std::nullopt, {}});
    if (!guarded_only) row.without = run(fault, Half::kShipped);
    row.with = run(fault, Half::kGuarded);
    print_row(fault.what, fault.shipped_in, fault.guard,
              row.without ? text(row.without->wrong_results) : "not run",
              text(row.with.wrong_results));
  }
  std::puts("");

  for (const Row &row : rows) {
    if (row.fault->needless_wait == nullptr) continue;
    std::printf("With gpulease, %s %s times.\n", row.fault->needless_wait,
                text(row.with.needless_waits).c_str());
  }

  int status = 0;
  for (const Row &row : rows) {
    if (const char *why = amiss(row)) {
      std::printf("FAILED: %s: %s.\n", row.fault->what, why);
      status = 1;
    }
  }
  if (status == 0) {
    std::puts(guarded_only ? "No fault happened with gpulease."
                           : "Every fault happened without gpulease, and none with it.");
  }
  return status;
}

}  // namespace demo
