add_test(NAME roce_runner_keeps_its_promises COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/runner_test)
set_tests_properties(roce_runner_keeps_its_promises PROPERTIES
                     LABELS roce TIMEOUT 700 PROCESSORS 2)

weft_add_roce_test(cm_works_with_stock_peers_on_roce --guests 2 ${CMAKE_CURRENT_SOURCE_DIR}/cm_test
                   ${WEFT_COMMAND} $<TARGET_FILE:cm_api_test> $<TARGET_FILE:conformance_test>)
