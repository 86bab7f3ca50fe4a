#include <memory>

#include "support.hpp"

TEST(the_destructor_opens_the_gates_and_waits_for_the_work) {
  bool ran = false;
  {
    auto stream = new_stream();
    CHECK_SUCCEEDS(stream.stall());
    CHECK_SUCCEEDS(stream.stall());
    CHECK_SUCCEEDS(stream.enqueue([&] { ran = true; }));
  }
  CHECK(ran);
}

TEST(work_that_a_failure_drops_is_destroyed_with_the_stream) {
  {
    auto stream = new_stream();
    CHECK_SUCCEEDS(stream.stall());
    CHECK_SUCCEEDS(stream.enqueue([held = std::make_unique<Counted>(0)] { FAIL("it ran"); }));
    CHECK_SUCCEEDS(stream.fail(700));
    CHECK_FAILS(stream.synchronize(), GPULEASE_DRIVER_FAILED, 700, "stream");
  }
  CHECK_EQ(Counted::alive, 0);
}

TEST(an_empty_one_refuses_work) {
  gpulease::HostStream empty;
  CHECK_FAILS(empty.enqueue([] {}), GPULEASE_INVALID_ARGUMENT, 0, "empty");
  CHECK_STATUS(empty.stall().status(), GPULEASE_INVALID_ARGUMENT);
}
