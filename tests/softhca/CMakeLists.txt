weft_add_gtest(softhca_test
  SOURCES
    completion_test.cpp connected_test.cpp datagram_test.cpp fault_test.cpp memory_test.cpp
    multicast_test.cpp process_test.cpp queue_pair_test.cpp rig.cpp xrc_test.cpp
  LIBRARIES PkgConfig::ibverbs PkgConfig::rdmacm
  LABELS softhca threads
  SOFT --nodes 3)
set_target_properties(softhca_test PROPERTIES UNITY_BUILD ON)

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
