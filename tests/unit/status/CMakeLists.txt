weft_add_gtest(status_test SOURCES observing_test.cpp LIBRARIES weft_core LABELS threads)
