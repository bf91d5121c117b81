# Finds the internal headers of each Open MPI, which its components need.
#
# WEFT_NATIVE_MPIS lists those of WEFT_MPIS that have them, each with Mpi::<name>_internals.

set(WEFT_OPENMPI_SOURCE "" CACHE FILEPATH
    "The source archive of an Open MPI that was installed without its internal headers")
set(WEFT_NATIVE_MPIS "")

# Sets `headers` if WEFT_OPENMPI_SOURCE is this MPI's release.
function(weft_headers_from_source mpi)
  set(version ${WEFT_MPI_${mpi}_VERSION})
  get_filename_component(archive ${WEFT_OPENMPI_SOURCE} NAME)
  string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" archive_version "${archive}")
  if(NOT archive_version STREQUAL version)
    return()
  endif()
  set(folder ${PROJECT_BINARY_DIR}/openmpi-${version})
  if(NOT EXISTS ${folder})
    message(STATUS "Configuring ${archive} for its headers, which takes a few minutes")
    get_filename_component(programs ${WEFT_MPI_${mpi}_LAUNCHER} DIRECTORY)
    execute_process(COMMAND ${PROJECT_SOURCE_DIR}/cmake/openmpi_headers ${WEFT_OPENMPI_SOURCE}
                            ${programs}/ompi_info ${folder} COMMAND_ERROR_IS_FATAL ANY)
  endif()
  set(headers ${folder} PARENT_SCOPE)
  set(weft_source_is_used ON PARENT_SCOPE)
endfunction()

set(weft_source_is_used OFF)
foreach(mpi IN LISTS WEFT_MPIS)
  if(NOT mpi MATCHES "^openmpi" OR NOT WEFT_MPI_${mpi}_VERSION MATCHES "^(4\\.1|5\\.0)\\.")
    continue()
  endif()
  get_target_property(public_headers Mpi::${mpi} INTERFACE_INCLUDE_DIRECTORIES)
  set(headers ${public_headers}/openmpi)
  if(WEFT_OPENMPI_SOURCE)
    weft_headers_from_source(${mpi})
  endif()
  if(NOT EXISTS ${headers}/ompi/mca/pml/pml.h)
    message(WARNING "Open MPI ${WEFT_MPI_${mpi}_VERSION} has no internal headers, so it gets no "
                    "native route. Add -DWEFT_OPENMPI_SOURCE=<that release's source archive>")
    continue()
  endif()
  add_library(Mpi::${mpi}_internals INTERFACE IMPORTED GLOBAL)
  target_include_directories(Mpi::${mpi}_internals INTERFACE ${public_headers} ${headers}
                             ${PROJECT_SOURCE_DIR}/plugin/ompi/host/unshipped)
  # Version 5's include PMIx's, which may lie elsewhere.
  pkg_check_modules(pmix QUIET pmix)
  if(mpi STREQUAL "openmpi5" AND NOT EXISTS ${headers}/pmix.h)
    target_include_directories(Mpi::${mpi}_internals INTERFACE ${pmix_INCLUDE_DIRS})
  endif()
  list(APPEND WEFT_NATIVE_MPIS ${mpi})
endforeach()

if(WEFT_OPENMPI_SOURCE AND NOT weft_source_is_used)
  message(FATAL_ERROR "The version in the name of ${WEFT_OPENMPI_SOURCE} is not that of an Open "
                      "MPI 4.1 or 5.0 that was found; name its prefix in WEFT_MPI_PREFIXES")
endif()
