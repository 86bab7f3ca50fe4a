// What the vendors' tags share. Not part of the API.
#ifndef GPULEASE_DETAIL_TAG_HPP
#define GPULEASE_DETAIL_TAG_HPP

#include <cstdint>
#include <cstdlib>
#include <gpulease/pool.hpp>

// A tag resets the modes that its vendor's header knows. With that header's version in its name,
// a plugin never inherits a handle from one that could set a mode that it cannot reset.
#define GPULEASE_DETAIL_TEXT(token) #token
#define GPULEASE_DETAIL_VERSIONED(name, major, minor) \
  name "-" GPULEASE_DETAIL_TEXT(major) "." GPULEASE_DETAIL_TEXT(minor)

namespace gpulease::detail {

/// A tag for a library whose handles are made, destroyed and bound by these three functions.
/// The address of `Create` tells this plugin's copy of the library from any other.
template <class Handle, class Stream, uint32_t Kind, auto Create, auto Destroy, auto SetStream>
struct LibraryTag {
  using handle_type = Handle;
  using stream_type = Stream;
  static constexpr uint32_t backend = Kind;

  // A vendor may have deprecated the whole library, which is for its callers to hear.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  GPULEASE_DETAIL_LOCAL static const void *share_key() { return to_value(Create); }
  GPULEASE_DETAIL_LOCAL static int create(Handle *handle) { return Create(handle); }
  GPULEASE_DETAIL_LOCAL static int destroy(Handle handle) { return Destroy(handle); }
  GPULEASE_DETAIL_LOCAL static int bind(Handle handle, Stream stream) {
    return SetStream(handle, stream);
  }
#pragma GCC diagnostic pop

 protected:
  /// Undoes a borrower's change of stream. It asks first, since setting one can be costly.
  template <class GetStream>
  GPULEASE_DETAIL_LOCAL static int rebind(GetStream get_stream, Handle handle, Stream stream) {
    Stream current{};
    if (const int code = get_stream(handle, &current)) return code;
    return current == stream ? 0 : bind(handle, stream);
  }
};

/// Whether a new handle of rocBLAS, and so of hipBLAS and hipSOLVER, allows atomics.
template <int RocmMajor>
GPULEASE_DETAIL_LOCAL bool rocblas_allows_atomics() {
  static const bool allows = [] {
    const char *choice = std::getenv("ROCBLAS_DEFAULT_ATOMICS_MODE");
    return choice ? std::strtoul(choice, nullptr, 0) != 0 : RocmMajor < 7;
  }();
  return allows;
}

}  // namespace gpulease::detail

#endif  // GPULEASE_DETAIL_TAG_HPP
