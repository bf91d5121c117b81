# Open MPI's pml, osc and coll components, in lib/weft/openmpi<N>/, and the library that they load.

include(CheckIPOSupported)

foreach(mpi IN LISTS WEFT_NATIVE_MPIS)
  if(NOT DEFINED CACHE{WEFT_LINK_TIME_OPTIMISATION})
    check_ipo_supported(RESULT supported LANGUAGES C CXX)
    set(WEFT_LINK_TIME_OPTIMISATION ${supported} CACHE BOOL "Inline Open MPI's C into the C++")
  endif()

  add_library(weft-${mpi} MODULE
    buffer.cpp
    coll/blocking.cpp
    coll/endpoint_messenger.cpp
    coll/pending.cpp
    coll/pml_messenger.cpp
    coll/teams.cpp
    communicator.cpp
    directory.cpp
    host/coll.c
    host/coll_request.c
    host/communicator.c
    host/datatype.c
    host/library.c
    host/osc.c
    host/pml.c
    host/process.c
    host/request.c
    job_view.cpp
    osc/accumulate.cpp
    osc/active_epochs.cpp
    osc/atomic_names.cpp
    osc/batcher.cpp
    osc/passive_epochs.cpp
    osc/put_get.cpp
    osc/remote_lock.cpp
    osc/target.cpp
    osc/targets.cpp
    osc/transfer.cpp
    osc/window.cpp
    pieces.cpp
    pml/probe.cpp
    pml/receive.cpp
    pml/send.cpp
    process.cpp
    request.cpp
  )
  target_link_libraries(weft-${mpi} PRIVATE weft weft_format Mpi::${mpi} Mpi::${mpi}_internals)
  target_include_directories(weft-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
  set_target_properties(weft-${mpi} PROPERTIES C_VISIBILITY_PRESET hidden
                        INTERPROCEDURAL_OPTIMIZATION ${WEFT_LINK_TIME_OPTIMISATION})
  weft_loadable_library(weft-${mpi} weft)
  # It names only libmpi, whose own libraries have the rest, and whose name all releases share.
  target_link_options(weft-${mpi} PRIVATE LINKER:-z,undefs)

  # The 4.1 releases have the same headers. Those of 5.0 change without notice.
  set(release ${WEFT_MPI_${mpi}_VERSION})
  string(REGEX REPLACE "^4\\.1\\..*" "4.1.*" fitting ${release})
  set(folder lib/weft/${mpi})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${folder}/releases CONTENT "${fitting}\n")
  install(FILES ${PROJECT_BINARY_DIR}/${folder}/releases DESTINATION ${folder})

  foreach(framework pml osc coll)
    set(component weft-${framework}-${mpi})
    add_library(${component} MODULE loader/${framework}.c)
    set_target_properties(${component} PROPERTIES PREFIX "" OUTPUT_NAME mca_${framework}_weft)
    target_include_directories(${component} PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_definitions(${component} PRIVATE _GNU_SOURCE WEFT_RELEASE="${release}"
      WEFT_FITTING_RELEASES="${fitting}" WEFT_LIBRARY="$<TARGET_FILE_NAME:weft-${mpi}>")
    target_link_libraries(${component} PRIVATE Mpi::${mpi}_internals ${CMAKE_DL_LIBS})
    weft_loadable_library(${component} weft/${mpi})
    add_dependencies(${component} weft-${mpi})
  endforeach()
endforeach()
