# `./dev sanitize` builds and runs these: without a sanitizer they show nothing.
add_executable(gpulease_sanitizer_tests EXCLUDE_FROM_ALL ordered.c planted.c racy.c turns.c)
target_link_libraries(gpulease_sanitizer_tests PRIVATE gpulease_harness)
gpulease_test_settings(gpulease_sanitizer_tests)
