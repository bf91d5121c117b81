weft_core_layer(base
  error.cpp
  identity.cpp
  log.cpp
  service_thread.cpp
)
