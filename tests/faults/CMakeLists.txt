add_library(fault_jobs STATIC job.cpp process.cpp talker.cpp)
target_compile_options(fault_jobs PRIVATE -O1)
target_compile_definitions(fault_jobs PRIVATE WEFT_COMMAND="${WEFT_COMMAND}")
target_link_libraries(fault_jobs PUBLIC test_traffic GTest::gtest)

add_executable(faults_test
  connecting_test.cpp device_test.cpp families_test.cpp flow_test.cpp hosts_test.cpp memory_test.cpp
  network_test.cpp peers_test.cpp pinned_test.cpp rails_test.cpp replay_test.cpp soak_model.cpp soak_plan.cpp soak_test.cpp)
target_compile_options(faults_test PRIVATE -O0)
target_link_libraries(faults_test PRIVATE fault_jobs GTest::gtest_main)

# Most of their time is spent waiting for time-outs, so they gain from running side by side.
foreach(suite Connecting Device Families Flow Hosts Memory Network Peers Pinned Rails Replay Soak)
  string(TOLOWER faults_${suite} name)
  add_test(NAME ${name} COMMAND faults_test --gtest_filter=${suite}.*)
  set_tests_properties(${name} PROPERTIES LABELS faults TIMEOUT 600)
endforeach()

add_executable(guests_test guests_test.cpp)
target_compile_options(guests_test PRIVATE -O0)
target_link_libraries(guests_test PRIVATE fault_jobs GTest::gtest_main)
weft_add_roce_test(faults_on_soft_roce --guests 2 ${CMAKE_CURRENT_SOURCE_DIR}/in_guests
                   $<TARGET_FILE:faults_test> $<TARGET_FILE:guests_test>)
