// A guard that is a temporary gives up its mutex at the semicolon, before the handle is used.
#include <type_traits>

#include "plugins/plugin.hpp"

namespace demo {
namespace shipped {

// [before]
struct GuardedHandle {
  std::unique_lock<std::mutex> lock;
  vendor::DnnHandle handle;
};

GuardedHandle get_handle(DnnSupport &support, Stream stream) {
  std::unique_lock lock(support.mutex);
  if (support.handle == nullptr) vendor::dnn_create(&support.handle);
  vendor::set_stream(support.handle, stream);
  return {std::move(lock), support.handle};
}

void convolve(DnnSupport &support, Buffer out, uint32_t value, Stream stream) {
  const vendor::DnnHandle dnn = get_handle(support, stream).handle;
  preemption_point();
  vendor::convolve(dnn, out, value);
}
// [/before]

}  // namespace shipped

namespace guarded {

// [after]
struct Dnn : VendorTag {
  static constexpr const char *name = "demo.dnn";
  static constexpr uint32_t max_handles = 1;
  static constexpr uint32_t flags = GPULEASE_POOL_STREAM_WAITS;
  static auto share_key() { return &vendor::dnn_create; }  // One pool for both plugins.
  static int create(vendor::DnnHandle *handle) { return vendor::dnn_create(handle); }
};

void convolve(DnnSupport &, Buffer out, uint32_t value, Stream stream) {
  const auto dnn = gpulease::Pool<Dnn>::borrow(stream);
  preemption_point();
  vendor::convolve(dnn->get(), out, value);
}
// [/after]

template <class Borrowed, class = void>
constexpr bool gives_handle = false;
template <class Borrowed>
constexpr bool gives_handle<Borrowed, std::void_t<decltype(std::declval<Borrowed>()->get())>> =
    true;

using Borrowed = decltype(gpulease::Pool<Dnn>::borrow(nullptr));
static_assert(gives_handle<Borrowed &>, "a lease with a name gives its handle");
static_assert(!gives_handle<Borrowed>, "the faulty line, borrow(stream)->get(), must not compile");

}  // namespace guarded
}  // namespace demo

DEMO_EXPORT(Convolve, convolve, shipped::convolve, guarded::convolve);
