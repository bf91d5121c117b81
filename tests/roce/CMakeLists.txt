add_test(NAME roce_runner_keeps_its_promises COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/runner_test)
set_tests_properties(roce_runner_keeps_its_promises PROPERTIES
                     LABELS roce TIMEOUT 700 PROCESSORS 2)
