foreach(way tree deb)
  set(name weft_works_when_installed_as_a_${way})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${way} ${PROJECT_BINARY_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS install TIMEOUT 900 SKIP_RETURN_CODE 77 RESOURCE_LOCK install_manifest)
endforeach()

# Never built here: it puts the file in compile_commands.json, for clang-tidy.
add_library(install_consumer OBJECT EXCLUDE_FROM_ALL consumer/status.cpp)
target_link_libraries(install_consumer PRIVATE weft)
