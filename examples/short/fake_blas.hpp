// Stands for a vendor's library in the examples.
#pragma once

using Stream = void *;
using BlasHandle = Stream *;

inline int blasCreate(BlasHandle *handle) {
  *handle = new Stream{};
  return 0;
}

inline int blasDestroy(BlasHandle handle) {
  delete handle;
  return 0;
}

inline int blasSetStream(BlasHandle handle, Stream stream) {
  *handle = stream;
  return 0;
}

// Fails unless the handle is bound to that stream.
inline int blasGemm(BlasHandle handle, Stream stream) { return *handle != stream; }
