set(provider_folder $<TARGET_FILE_DIR:weft-fi>)

weft_add_gtest(ofi_test
  SOURCES address_test.cpp atomic_test.cpp collective_test.cpp datagram_test.cpp getinfo_test.cpp
          message_test.cpp party.cpp remote_access_test.cpp waiting_test.cpp
  LIBRARIES PkgConfig::fabric
  LABELS threads)
set_target_properties(ofi_test PROPERTIES UNITY_BUILD ON)
target_compile_definitions(ofi_test PRIVATE PROVIDER_FOLDER="${provider_folder}")
add_dependencies(ofi_test weft-fi)

add_test(NAME ofi_test_on_the_software_hca COMMAND ${WEFT_COMMAND} soft $<TARGET_FILE:ofi_test>)
set_tests_properties(ofi_test_on_the_software_hca PROPERTIES
  LABELS softhca TIMEOUT 300 ENVIRONMENT "FI_WEFT_LANES=ud,rc;OFI_TEST_HAS_PORT=1")

# conda-forge's MPICH brings libfabric 2.
if(EXISTS ${WEFT_MPI_mpich_LIBRARY_DIR}/libfabric.so.1 AND NOT WEFT_SANITIZE)
  add_test(NAME ofi_hints_of_libfabric_2 COMMAND ofi_test --gtest_filter=GetInfo.Libfabric2*)
  set_tests_properties(ofi_hints_of_libfabric_2 PROPERTIES LABELS conda TIMEOUT 300
    ENVIRONMENT LD_LIBRARY_PATH=${WEFT_MPI_mpich_LIBRARY_DIR} SKIP_REGULAR_EXPRESSION SKIPPED)
endif()

# With BCAST=multicast, the join fails unless multicast works.
add_test(NAME ofi_broadcast_across_nodes
         COMMAND ${WEFT_COMMAND} soft --nodes 3 --loss 0.1 $<TARGET_FILE:ofi_test>
                 --gtest_filter=AcrossNodes.*)
set_tests_properties(ofi_broadcast_across_nodes PROPERTIES
  LABELS softhca TIMEOUT 300 ENVIRONMENT "FI_WEFT_BCAST=multicast;OFI_TEST_HAS_NODES=1")

add_test(NAME ofi_stock_tools
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/stock_tools.sh ${WEFT_COMMAND} ${provider_folder})
set_tests_properties(ofi_stock_tools PROPERTIES LABELS softhca TIMEOUT 300 SKIP_RETURN_CODE 77)

add_test(NAME fabric_latency_measures COMMAND fabric_latency -n 200)
set_tests_properties(fabric_latency_measures PROPERTIES LABELS quick TIMEOUT 300
  ENVIRONMENT FI_PROVIDER_PATH=${provider_folder}
  PASS_REGULAR_EXPRESSION "^latency_us [0-9.]+\nmillion_messages_per_s [0-9.]+\n$")
