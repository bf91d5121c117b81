# Builds on its own against an installed Weft:
#   cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
#   ctest --test-dir build
cmake_minimum_required(VERSION 3.25)
project(WeftExamples LANGUAGES CXX)

if(NOT TARGET Weft::weft)
  find_package(Weft REQUIRED)
  find_program(WEFT_COMMAND weft HINTS ${Weft_DIR}/../../../bin REQUIRED)
endif()
find_package(PkgConfig REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)

add_library(example_support STATIC support.cpp)
target_link_libraries(example_support PUBLIC Weft::weft PkgConfig::ibverbs)

foreach(example connect port_spaces datagrams multicast shared_receive_queue self_managed)
  add_executable(example_${example} ${example}.cpp)
  target_link_libraries(example_${example} PRIVATE example_support)
  if(PROJECT_IS_TOP_LEVEL)
    enable_testing()
    add_test(NAME ${example} COMMAND ${WEFT_COMMAND} soft $<TARGET_FILE:example_${example}>)
    set_tests_properties(${example} PROPERTIES TIMEOUT 120)
  endif()
endforeach()
