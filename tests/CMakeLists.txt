find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
set(WEFT_COMMAND ${PROJECT_BINARY_DIR}/bin/weft CACHE FILEPATH "The weft command that tests run")

# What the tests with these labels need, so that sanitizer builds can leave out the rest.
add_custom_target(unit_tests)
add_custom_target(threads_tests)

# weft_add_gtest(NAME SOURCES file... [LIBRARIES target...] [LABELS label...] [SOFT option...])
#
# Builds a GoogleTest program and registers it as one test. With SOFT it runs under `weft soft`
# with those options. Test code is not optimised: it compiles far longer than it runs.
function(weft_add_gtest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;LABELS;SOFT")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  if(arg_SOFT)
    add_test(NAME ${name} COMMAND ${WEFT_COMMAND} soft ${arg_SOFT} $<TARGET_FILE:${name}>)
  else()
    add_test(NAME ${name} COMMAND ${name})
  endif()
  set_tests_properties(${name} PROPERTIES LABELS "unit;${arg_LABELS}" TIMEOUT 300)
  add_dependencies(unit_tests ${name})
  if("threads" IN_LIST arg_LABELS)
    add_dependencies(threads_tests ${name})
  endif()
endfunction()

# weft_add_roce_test(NAME [runner option...] COMMAND...)
#
# Registers a command that runs in guests with Soft-RoCE; see `tests/roce/run --help`.
function(weft_add_roce_test name)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/roce/run --timeout 900 ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS roce TIMEOUT 1000 PROCESSORS 2)
endfunction()

# Options of `weft soft` for the subnet that tests/ib/run describes.
set(like_the_infiniband_guest
  --hca soft0:rate=40 --hca soft1:rate=40,ipoib=link-local --hca soft2:rate=40
  --hca soft3:rate=10,mtu=2048 --hca soft4:rate=10,mtu=1024)

add_library(test_traffic STATIC traffic.cpp)
target_link_libraries(test_traffic PUBLIC weft_core)

foreach(layer base verbs memory protocol topo cm lane peer msg bcast coll status)
  add_subdirectory(unit/${layer})
endforeach()
foreach(suite softhca ofi tools mpi bcast faults roce ib fuzz lint install bench)
  add_subdirectory(${suite})
endforeach()
