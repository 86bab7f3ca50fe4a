// What each file of a plugin includes. These plugins read a gpulease::Result without testing it,
// which prints the error and aborts if the call failed; a real plugin returns the error.
#pragma once

#include <gpulease/gpulease.hpp>

#include "plugins/operations.hpp"
#include "runtime/task.hpp"
#include "runtime/vendor.hpp"

namespace demo {

// What the tags of the vendor's libraries have in common.
struct VendorTag {
  using handle_type = void *;
  using stream_type = Stream;
  static constexpr gpulease::Backend backend = open_backend;
  static int destroy(void *handle) { return vendor::destroy(handle); }
  static int bind(void *handle, Stream stream) { return vendor::set_stream(handle, stream); }
};

}  // namespace demo

// Defines the only kind of symbol that a plugin exports.
#define DEMO_EXPORT(Operation, name, shipped, guarded)                                           \
  extern "C" __attribute__((visibility("default"))) const demo::Halves<demo::Operation> name = { \
      demo::shipped, demo::guarded}
