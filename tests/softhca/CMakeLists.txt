add_library(softhca_rig STATIC rig.cpp)
target_compile_options(softhca_rig PRIVATE -O0)
target_include_directories(softhca_rig PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(softhca_rig PUBLIC PkgConfig::ibverbs PkgConfig::rdmacm GTest::gtest)

weft_add_gtest(softhca_test
  SOURCES
    completion_test.cpp connected_test.cpp datagram_test.cpp fault_test.cpp memory_test.cpp
    multicast_test.cpp process_test.cpp queue_pair_test.cpp timing_test.cpp xrc_test.cpp
  LIBRARIES softhca_rig
  LABELS softhca threads
  SOFT --nodes 3)
set_target_properties(softhca_test PROPERTIES UNITY_BUILD ON)

# The guests of tests/ib and tests/roce run this too.
add_executable(conformance_test conformance/joins_test.cpp conformance/verbs_test.cpp)
target_compile_options(conformance_test PRIVATE -O0)
target_link_libraries(conformance_test PRIVATE softhca_rig GTest::gtest_main)
add_test(NAME conformance_on_software_infiniband
         COMMAND ${WEFT_COMMAND} soft ${like_the_infiniband_guest} $<TARGET_FILE:conformance_test>)
add_test(NAME conformance_on_software_roce
         COMMAND ${WEFT_COMMAND} soft --link roce $<TARGET_FILE:conformance_test>)
set_tests_properties(conformance_on_software_infiniband conformance_on_software_roce
                     PROPERTIES LABELS "softhca;quick" TIMEOUT 300)

# weft_add_soft_script(NAME LABELS SCRIPT argument...)
function(weft_add_soft_script name labels script)
  add_test(NAME softhca_${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${WEFT_COMMAND} ${ARGN})
  set_tests_properties(softhca_${name} PROPERTIES
    LABELS "softhca;${labels}" TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

weft_add_soft_script(command quick command)
weft_add_soft_script(stock_programs "" stock-programs)

foreach(mpi IN LISTS WEFT_MPIS)
  add_executable(softhca_exchange_${mpi} exchange.cpp)
  target_link_libraries(softhca_exchange_${mpi} PRIVATE Mpi::${mpi})
  weft_add_soft_script(${mpi} "${WEFT_MPI_${mpi}_LABELS}" stock-mpi ${mpi}
                       ${WEFT_MPI_${mpi}_LAUNCHER} $<TARGET_FILE:softhca_exchange_${mpi}>)
endforeach()
