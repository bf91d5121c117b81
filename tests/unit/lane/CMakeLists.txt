weft_add_gtest(lane_test
  SOURCES copy_gauge_test.cpp credits_test.cpp deferral_test.cpp draining_test.cpp rdma_queue_test.cpp reliability_test.cpp
          shm_ring_test.cpp
  LIBRARIES weft_core)
