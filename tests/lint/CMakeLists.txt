add_test(NAME layering_lint_refuses_includes_that_cross_the_layers
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layering_test ${PROJECT_SOURCE_DIR})
set_tests_properties(layering_lint_refuses_includes_that_cross_the_layers PROPERTIES
                     LABELS "quick;tools" TIMEOUT 120)
