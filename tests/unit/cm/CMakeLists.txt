weft_add_gtest(cm_protocol_test
  SOURCES engine_property_test.cpp engine_test.cpp ipoib_test.cpp mad_test.cpp network.cpp
  LIBRARIES weft_core)

weft_add_gtest(cm_api_test
  SOURCES connection_test.cpp datagram_test.cpp ends.cpp shared_queue_test.cpp
  LIBRARIES weft PkgConfig::ibverbs LABELS threads SOFT --link ib)

add_test(NAME cm_api_test_on_roce
         COMMAND ${WEFT_COMMAND} soft --link roce $<TARGET_FILE:cm_api_test>)
add_test(NAME cm_api_test_with_loss
         COMMAND ${WEFT_COMMAND} soft --loss 0.2 --duplicate 0.05 --reorder 0.05
                 env WEFT_TEST_CONNECTIONS=20 $<TARGET_FILE:cm_api_test>
                 --gtest_filter=*ManyAtOnce*:*PrivateData*)
add_test(NAME ping_and_mcast_work_on_the_software_fabric
         COMMAND ${WEFT_COMMAND} soft --nodes 3 ${CMAKE_CURRENT_SOURCE_DIR}/testers_test)
set_tests_properties(cm_api_test_on_roce cm_api_test_with_loss
                     ping_and_mcast_work_on_the_software_fabric
                     PROPERTIES LABELS softhca TIMEOUT 300)
