weft_add_gtest(biased_lock_test SOURCES biased_lock_test.cpp check_schedule_test.cpp LIBRARIES weft_core
               LABELS threads)
weft_add_gtest(matcher_test SOURCES matcher_test.cpp LIBRARIES weft_core)

add_library(test_cluster STATIC cluster.cpp)
target_compile_options(test_cluster PRIVATE -O1)
target_link_libraries(test_cluster PUBLIC test_traffic GTest::gtest)

weft_add_gtest(endpoint_test
  SOURCES batch_test.cpp connections_test.cpp receipts_test.cpp messages_test.cpp packer_test.cpp
          pinned_test.cpp remote_access_test.cpp withdrawal_test.cpp
  LIBRARIES test_cluster LABELS threads SOFT --link ib)

weft_add_gtest(waking_test SOURCES waking_test.cpp LIBRARIES test_cluster weft_core SOFT --link ib)

# Late requests show a buffer that is reused too early.
add_test(NAME endpoint_test_on_a_bad_fabric
  COMMAND ${WEFT_COMMAND} soft --link roce --loss 0.1 --duplicate 0.05 --reorder 0.05 --delay 50
          --inline 32 $<TARGET_FILE:endpoint_test> --gtest_filter=-*/shm)
# With a second device, each RDMA write also waits for a read.
add_test(NAME pinned_regions_on_two_devices
  COMMAND ${WEFT_COMMAND} soft --hca a --hca b --delay 20 $<TARGET_FILE:endpoint_test>
          --gtest_filter=*PinnedRegion*c)
set_tests_properties(endpoint_test_on_a_bad_fabric pinned_regions_on_two_devices
                     PROPERTIES LABELS quick TIMEOUT 300)
