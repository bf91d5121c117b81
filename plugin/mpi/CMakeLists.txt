foreach(mpi IN LISTS WEFT_MPIS)
  add_library(weft-bcast-${mpi} MODULE bcast.cpp communicator.cpp forming.cpp message.cpp runtime.cpp)
  target_include_directories(weft-bcast-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft-bcast-${mpi} PRIVATE weft weft_format Mpi::${mpi})
  weft_loadable_library(weft-bcast-${mpi} weft)
  # It may be preloaded into a shell or an interpreter, which would not bring the MPI library.
  set_target_properties(weft-bcast-${mpi} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()
