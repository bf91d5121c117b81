weft_add_gtest(atomic_test SOURCES atomic_test.cpp LIBRARIES weft_core LABELS threads)
