find_package(Threads REQUIRED)
include(suite.cmake)
