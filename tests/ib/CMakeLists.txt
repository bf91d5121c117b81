add_executable(ipoib_socket_test ipoib_socket_test.cpp)
target_compile_options(ipoib_socket_test PRIVATE -O0)
target_include_directories(ipoib_socket_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(ipoib_socket_test PRIVATE weft_core GTest::gtest_main)

# weft_add_ib_test(NAME SCRIPT argument...)
function(weft_add_ib_test name script)
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run --timeout 900
                                ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS ib TIMEOUT 1200)
endfunction()

weft_add_ib_test(joins_and_cm_work_on_infiniband cm_test ${WEFT_COMMAND}
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

if("openmpi4" IN_LIST WEFT_MPIS)
  add_executable(endless_bcast endless_bcast.cpp)
  target_compile_options(endless_bcast PRIVATE -O0)
  target_link_libraries(endless_bcast PRIVATE mpi_payload-openmpi4)
  add_dependencies(endless_bcast weft-coll-openmpi4)
  weft_add_ib_test(bcast_uses_multicast_on_infiniband bcast_test ${WEFT_COMMAND}
                   ${WEFT_MPI_openmpi4_LAUNCHER} $<TARGET_FILE:endless_bcast>)
endif()
