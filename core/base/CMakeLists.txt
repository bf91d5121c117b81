weft_core_layer(base
  error.cpp
  events.cpp
  identity.cpp
  log.cpp
  port_counters.cpp
  service_thread.cpp
  setting_values.cpp
  settings.cpp
  settings_file.cpp
  settings_table.cpp
  statistics.cpp
  text.cpp
  version.cpp
)
target_compile_definitions(weft_base PRIVATE
  "WEFT_VERSION_NUMBERS=${PROJECT_VERSION_MAJOR},${PROJECT_VERSION_MINOR},${PROJECT_VERSION_PATCH}")
