cmake_minimum_required(VERSION 3.25)
project(Weft VERSION 0.1.0 DESCRIPTION "InfiniBand and RoCE transport for MPI" LANGUAGES C CXX)

option(WEFT_BUILD_TESTS "Build the tests and benchmarks" ON)
set(WEFT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Mpi.cmake)
include(cmake/OpenMpiHeaders.cmake)

add_subdirectory(core)
add_subdirectory(plugin/softhca)
add_subdirectory(plugin/ofi)
add_subdirectory(plugin/mpi)
add_subdirectory(plugin/ompi)
add_subdirectory(tools/weft)

include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  # Here for the linters; tests/install builds them against the installed package.
  add_subdirectory(examples EXCLUDE_FROM_ALL)
endif()
