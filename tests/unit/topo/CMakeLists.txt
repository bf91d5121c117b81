weft_add_gtest(topo_test SOURCES choice_test.cpp LIBRARIES weft_core)
