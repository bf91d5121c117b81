weft_core_layer(memory
  mapping_table.cpp
  region_table.cpp
  registration_cache.cpp
  shared_memory.cpp
  unmap_monitor.cpp
)
