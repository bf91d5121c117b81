# Optimised, unlike other test code: it runs millions of events.
add_library(bcast_simulator STATIC simulator.cpp scaling.cpp)
target_link_libraries(bcast_simulator PUBLIC weft_core)

weft_add_gtest(bcast_test
  SOURCES agreement_test.cpp delivery_test.cpp packet_test.cpp tree_test.cpp
  LIBRARIES bcast_simulator)

add_executable(bcast_plot plot.cpp)
target_link_libraries(bcast_plot PRIVATE bcast_simulator)

weft_add_gtest(broadcaster_test
  SOURCES broadcaster_test.cpp datagram_test.cpp exchange_test.cpp
  LIBRARIES weft_core LABELS threads softhca SOFT --nodes 1)

# The guest of tests/ib runs this too.
weft_add_gtest(membership_test
  SOURCES membership_test.cpp
  LIBRARIES weft_core LABELS threads softhca SOFT ${like_the_infiniband_guest})
add_test(NAME membership_test_on_roce
         COMMAND ${WEFT_COMMAND} soft --link roce $<TARGET_FILE:membership_test>)
set_tests_properties(membership_test_on_roce PROPERTIES
                     LABELS softhca TIMEOUT 300 ENVIRONMENT FI_WEFT_TRAFFIC_CLASS=106)
