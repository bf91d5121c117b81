foreach(mpi IN LISTS WEFT_MPIS)
  add_library(weft-mpi-${mpi} MODULE bcast.cpp communicator.cpp forming.cpp
              message.cpp runtime.cpp window_faults.cpp)
  target_include_directories(weft-mpi-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft-mpi-${mpi} PRIVATE weft weft_format Mpi::${mpi})
  weft_loadable_library(weft-mpi-${mpi} weft)

  # The one that is preloaded. It takes only the headers of the MPI, and needs only libc.
  add_library(weft-bcast-${mpi} MODULE preload.cpp)
  target_include_directories(weft-bcast-${mpi} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(weft-bcast-${mpi} SYSTEM PRIVATE
    $<TARGET_PROPERTY:Mpi::${mpi},INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(weft-bcast-${mpi} PRIVATE
    $<TARGET_PROPERTY:Mpi::${mpi},INTERFACE_COMPILE_DEFINITIONS>
    WEFT_MPI_LIBRARY="$<TARGET_FILE_NAME:weft-mpi-${mpi}>")
  target_compile_options(weft-bcast-${mpi} PRIVATE -fno-exceptions)
  target_link_options(weft-bcast-${mpi} PRIVATE LINKER:--as-needed)
  target_link_libraries(weft-bcast-${mpi} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(weft-bcast-${mpi} weft-mpi-${mpi})
  weft_loadable_library(weft-bcast-${mpi} weft)
endforeach()
