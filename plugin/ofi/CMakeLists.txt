add_library(weft-fi MODULE
  address_set.cpp address_vector.cpp atomics.cpp collective_endpoint.cpp completion_queue.cpp
  counter.cpp datagram_endpoint.cpp domain.cpp endpoint.cpp errors.cpp event_queue.cpp fabric.cpp
  hints.cpp info.cpp info_addresses.cpp memory_region.cpp messages.cpp name_service.cpp nic.cpp
  object.cpp poll_set.cpp provider.cpp region_counters.cpp reliable_endpoint.cpp remote_access.cpp
  selection.cpp socket_address.cpp wait_set.cpp waitable.cpp)
target_include_directories(weft-fi PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(weft-fi PRIVATE
  weft weft_format PkgConfig::fabric Threads::Threads ${CMAKE_DL_LIBS})
# As one unit it compiles several times faster, and its calls are inlined across files.
set_target_properties(weft-fi PROPERTIES UNITY_BUILD ON)
weft_loadable_library(weft-fi libfabric)
