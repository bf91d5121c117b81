weft_core_layer(topo
  choice.cpp
  host_ports.cpp
  machine.cpp
  rail_plan.cpp
  ranking.cpp
  topology_file.cpp
)
