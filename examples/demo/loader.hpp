#pragma once

#include <dlfcn.h>

#include <string>

#include "plugins/operations.hpp"

namespace demo {

enum class Half { kShipped, kGuarded };

// One half of a plugin. It is loaded as Python loads an extension, so it shares no symbol with the
// other plugin: all that they have in common is the libraries that both link.
class Plugin {
 public:
  Plugin(const char *file, Half half) : library_(dlopen(file, RTLD_NOW | RTLD_LOCAL)), half_(half) {
    if (library_ == nullptr) fail(dlerror());
  }

  Half half() const { return half_; }

  template <class Operation>
  Operation *find(const char *name) const {
    const auto *halves = static_cast<const Halves<Operation> *>(dlsym(library_, name));
    if (halves == nullptr) fail(dlerror());
    return half_ == Half::kShipped ? halves->shipped : halves->guarded;
  }

 private:
  void *library_;
  Half half_;
};

}  // namespace demo
