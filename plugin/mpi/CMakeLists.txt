foreach(mpi IN LISTS WEFT_MPIS)
  add_library(weft-bcast-${mpi} MODULE bcast.cpp communicator.cpp forming.cpp message.cpp runtime.cpp
              compare_and_swap.cpp)
  target_include_directories(weft-bcast-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft-bcast-${mpi} PRIVATE weft weft_format Mpi::${mpi})
  weft_loadable_library(weft-bcast-${mpi} weft)
  # It may be preloaded into a shell or an interpreter, which would not bring the MPI library.
  set_target_properties(weft-bcast-${mpi} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  # An MPI may bring its own copies of these, and fails with the system's. A preloaded library's
  # needs are met first, so they are named here, where the search starts in the MPI's folder.
  target_link_options(weft-bcast-${mpi} PRIVATE
    LINKER:--push-state,--no-as-needed,-libverbs,-lrdmacm,-lhwloc,--pop-state)
  target_link_directories(weft-bcast-${mpi} PRIVATE
    ${ibverbs_LIBRARY_DIRS} ${rdmacm_LIBRARY_DIRS} ${hwloc_LIBRARY_DIRS})
endforeach()
