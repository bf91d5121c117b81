include(${PROJECT_SOURCE_DIR}/cmake/Fuzzing.cmake)

