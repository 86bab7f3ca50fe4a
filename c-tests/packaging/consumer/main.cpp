// Takes a lock twice, and prints the answer to the second try.
#include <cstdio>
#include <gpulease/gpulease.hpp>

int main() {
  static gpulease::Lock lock("consumer");
  const auto first = lock.acquire(&lock).value();
  std::puts(gpulease_status_name(lock.acquire(&lock).status()));
}
