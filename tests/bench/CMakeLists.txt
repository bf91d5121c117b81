
add_executable(fabric_latency fabric_latency.cpp)
target_link_libraries(fabric_latency PRIVATE PkgConfig::fabric)
