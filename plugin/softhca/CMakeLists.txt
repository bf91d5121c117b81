# The library is preloaded into launchers and shells as well as the program under test, so it is
# never sanitised and needs no shared library but libc: its host may bring its own libstdc++,
# libibverbs and librdmacm.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
  get_directory_property(options ${property})
  list(FILTER options EXCLUDE REGEX "sanitize")
  set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()
add_compile_options(-fno-exceptions -fno-semantic-interposition)

# The state that processes share, and what any of them, `weft soft` included, may do to it.
add_library(weft_soft_fabric STATIC
  fabric/fabric.cpp
  fabric/ports.cpp
  fabric/registry.cpp
  fabric/remote_memory.cpp
  fabric/responder.cpp
  fabric/subnet.cpp
  fabric/sync.cpp
  fabric/timing.cpp
)
target_include_directories(weft_soft_fabric PUBLIC ${PROJECT_SOURCE_DIR} ${ibverbs_INCLUDE_DIRS})
target_link_libraries(weft_soft_fabric PUBLIC Threads::Threads)

add_library(weft-softhca SHARED
  host.cpp
  rdmacm/binding.cpp
  rdmacm/connections.cpp
  rdmacm/identifier.cpp
  rdmacm/interfaces.cpp
  rdmacm/multicast.cpp
  verbs/address.cpp
  verbs/completion.cpp
  verbs/connected.cpp
  verbs/datagram.cpp
  verbs/device.cpp
  verbs/driver.cpp
  verbs/events.cpp
  verbs/memory.cpp
  verbs/query.cpp
  verbs/queue_pair.cpp
  verbs/receive.cpp
  verbs/send.cpp
  verbs/transitions.cpp
  verbs/unsupported.cpp
  verbs/xrc.cpp
)
weft_loadable_library(weft-softhca weft)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(weft-softhca PROPERTIES CXX_VISIBILITY_PRESET default LINK_DEPENDS ${exports})
target_link_libraries(weft-softhca PRIVATE weft_soft_fabric ${CMAKE_DL_LIBS})
target_link_options(weft-softhca PRIVATE -static-libstdc++ -static-libgcc LINKER:-Bsymbolic
                    LINKER:--gc-sections LINKER:--version-script=${exports})

configure_file(soft-ssh ${PROJECT_BINARY_DIR}/lib/weft/soft-ssh COPYONLY)
install(PROGRAMS soft-ssh DESTINATION lib/weft)

# As one unit each, the data path is inlined across files.
set_target_properties(weft_soft_fabric weft-softhca PROPERTIES UNITY_BUILD ON)
