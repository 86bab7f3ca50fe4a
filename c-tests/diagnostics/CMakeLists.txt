add_executable(gpulease_scenarios scenarios.cpp)
target_link_libraries(gpulease_scenarios PRIVATE gpulease::gpulease Threads::Threads)
gpulease_warnings(gpulease_scenarios)
gpulease_python_test(diagnostics.reports_and_traces test_diagnostics.py
  $<TARGET_FILE:gpulease_scenarios>)
