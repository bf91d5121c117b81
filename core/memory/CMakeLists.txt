weft_core_layer(memory
  mapping_table.cpp
  region_table.cpp
  registration_cache.cpp
  unmap_monitor.cpp
)
