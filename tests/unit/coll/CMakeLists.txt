# Optimised, unlike other test code: it runs millions of events.
add_library(coll_simulator STATIC baselines.cpp simulator.cpp)
target_link_libraries(coll_simulator PUBLIC weft_core)

weft_add_gtest(coll_test SOURCES collectives_test.cpp LIBRARIES coll_simulator)

add_executable(coll_scaling scaling.cpp)
target_link_libraries(coll_scaling PRIVATE coll_simulator)
