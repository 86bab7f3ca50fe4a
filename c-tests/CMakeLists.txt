find_package(Threads REQUIRED)
include(suite.cmake)
add_subdirectory(standins)
