if(WEFT_MPIS)
  pkg_check_modules(pmix REQUIRED pmix)  # Only its header is used.
endif()

foreach(mpi IN LISTS WEFT_MPIS)
  add_library(weft-mpi-${mpi} MODULE agreement.cpp collectives.cpp communicator.cpp message.cpp
              messenger.cpp runtime.cpp window_faults.cpp)
  target_include_directories(weft-mpi-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft-mpi-${mpi} PRIVATE weft weft_format Mpi::${mpi} ${CMAKE_DL_LIBS})
  if(mpi STREQUAL "mpich")
    target_sources(weft-mpi-${mpi} PRIVATE requests.cpp)
  endif()
  weft_loadable_library(weft-mpi-${mpi} weft)

  # The one that is preloaded. It is linked as C, so that it can need only libc.
  add_library(weft-bcast-${mpi} MODULE preload/entry_points.cpp preload/pmi_store.cpp
              preload/pmix_store.cpp preload/symbols.cpp)
  set_target_properties(weft-bcast-${mpi} PROPERTIES LINKER_LANGUAGE C)
  target_include_directories(weft-bcast-${mpi} PRIVATE
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(weft-bcast-${mpi} SYSTEM PRIVATE ${pmix_INCLUDE_DIRS})

  # How it recognises its MPI. MPICH's derivatives share its ABI, and may call themselves anything.
  get_target_property(library Mpi::${mpi} IMPORTED_LOCATION)
  file(REAL_PATH ${library} library)
  string(REGEX MATCH "[^/]+\\.so\\.[0-9]+" soname ${library})
  set(version_text "")
  if(mpi MATCHES "^openmpi([0-9]+)$")
    set(version_text "Open MPI v${CMAKE_MATCH_1}.")
    target_compile_definitions(weft-bcast-${mpi} PRIVATE WEFT_FOR_OPEN_MPI=${CMAKE_MATCH_1})
  endif()
  target_compile_definitions(weft-bcast-${mpi} PRIVATE
    WEFT_MPI_NAME="${mpi}" WEFT_MPI_SONAME="${soname}" WEFT_MPI_VERSION_TEXT="${version_text}"
    WEFT_MPI_LIBRARY="$<TARGET_FILE_NAME:weft-mpi-${mpi}>")
  target_compile_options(weft-bcast-${mpi} PRIVATE -fno-exceptions)
  target_link_options(weft-bcast-${mpi} PRIVATE LINKER:--as-needed)
  target_link_libraries(weft-bcast-${mpi} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
  add_dependencies(weft-bcast-${mpi} weft-mpi-${mpi})
  weft_loadable_library(weft-bcast-${mpi} weft)
endforeach()

# Never built: it puts MPICH's file in compile_commands.json, for clang-tidy.
if(WEFT_BUILD_TESTS AND WEFT_MPIS AND NOT "mpich" IN_LIST WEFT_MPIS)
  list(GET WEFT_MPIS 0 mpi)
  add_library(weft_mpi_lint OBJECT EXCLUDE_FROM_ALL requests.cpp)
  target_include_directories(weft_mpi_lint PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft_mpi_lint PRIVATE weft weft_format Mpi::${mpi})
endif()
