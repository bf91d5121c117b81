weft_add_gtest(peer_test SOURCES address_table_test.cpp lane_switch_test.cpp path_test.cpp
               replay_test.cpp stall_watch_test.cpp
               LIBRARIES weft_core)
