weft_add_gtest(peer_test SOURCES address_table_test.cpp route_test.cpp stall_watch_test.cpp
               LIBRARIES weft_core)
