weft_core_layer(lane
  address.cpp
  datagram_format.cpp
  reliability.cpp
  shm_attach.cpp
  shm_lane.cpp
  shm_socket.cpp
)
