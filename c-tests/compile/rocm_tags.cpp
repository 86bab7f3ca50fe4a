// Linked into the program of NVIDIA's tags. The two vendors' headers cannot share a file.
#include <gpulease/gpulease.hpp>
#include <gpulease/tags/hipsparse.hpp>

gpulease_status borrow_hipsparse() {
  return gpulease::Pool<gpulease::tags::Hipsparse>::borrow(nullptr).status();
}
