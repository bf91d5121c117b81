weft_core_layer(status
  checkpoints.cpp
  client.cpp
  gatherer.cpp
  local_socket.cpp
  monitor.cpp
  observer.cpp
)
