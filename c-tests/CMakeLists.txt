include(suite.cmake)
foreach(part standins fixtures cpp packaging sanitizers abi)
  add_subdirectory(${part})
endforeach()
