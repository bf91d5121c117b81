weft_add_gtest(settings_test SOURCES settings_test.cpp settings_manual_test.cpp log_test.cpp
               statistics_test.cpp LIBRARIES weft_core nlohmann_json::nlohmann_json)
target_compile_definitions(settings_test PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
