weft_core_layer(coll
  allgather.cpp
  allreduce.cpp
  broadcast.cpp
  collectives.cpp
  context.cpp
  forming.cpp
  layout.cpp
  node_segment.cpp
  pool.cpp
  team.cpp
  tree.cpp
)
# In a unity build, GCC takes the frame of a coroutine for a type of a header.
target_compile_options(weft_coll PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
