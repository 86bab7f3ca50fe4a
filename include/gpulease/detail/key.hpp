// Cache keys as bytes. Not part of the API.
#ifndef GPULEASE_DETAIL_KEY_HPP
#define GPULEASE_DETAIL_KEY_HPP

#include <cstddef>
#include <cstring>
#include <gpulease/detail/compiler.hpp>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>

namespace gpulease::detail {

template <class T, class = void>
struct IsRange : std::false_type {};
template <class T>
struct IsRange<T, std::void_t<typename T::value_type, decltype(std::declval<const T &>().data() +
                                                               std::declval<const T &>().size())>>
    : std::true_type {};

/// The size of a `T` whose bytes are its whole value; any other `T` is refused.
template <class T>
constexpr size_t plain_size() {
  static_assert(std::has_unique_object_representations_v<T> || std::is_same_v<T, float> ||
                    std::is_same_v<T, double>,
                "gpulease: keys are compared as bytes, and this type may have padding; "
                "use a std::tuple of its fields");
  static_assert(!std::is_same_v<T, const char *> && !std::is_same_v<T, char *>,
                "gpulease: a char pointer as a key compares addresses; use std::string_view");
  static_assert(!IsRange<T>::value, "gpulease: a string or a container must be the whole key");
  return sizeof(T);
}

/// The bytes of a key, valid as long as both this object and the key.
template <class Key, bool = IsRange<Key>::value>
struct KeyBytes {
  explicit KeyBytes(const Key &key) noexcept : data(std::addressof(key)) {}
  const void *data;
  size_t size = plain_size<Key>();
};

template <class Key>
struct KeyBytes<Key, true> {
  explicit KeyBytes(const Key &key) noexcept
      : data(key.data()), size(key.size() * plain_size<typename Key::value_type>()) {}
  const void *data;
  size_t size;
};

/// A tuple's fields are packed, which leaves its padding out.
template <class... Fields>
struct KeyBytes<std::tuple<Fields...>, false> {
  explicit KeyBytes(const std::tuple<Fields...> &key) noexcept {
    std::apply([this](const Fields &...fields) { (append(fields), ...); }, key);
  }
  template <class Field>
  void append(const Field &field) noexcept {
    std::memcpy(data + size, std::addressof(field), sizeof(Field));
    size += sizeof(Field);
  }
  unsigned char data[(plain_size<Fields>() + ...)];
  size_t size = 0;
};

}  // namespace gpulease::detail

#endif  // GPULEASE_DETAIL_KEY_HPP
