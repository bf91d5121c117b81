# Finds every MPI library: FindMPI knows only one at a time, and wants that one's compiler.
#
# WEFT_MPIS lists their names, out of openmpi4, openmpi5 and mpich, and may be empty. For each:
#
#   Mpi::<name>                 the C interface
#   Mpi::<name>_fortran         the `mpif.h` interface, if that library is there
#   WEFT_MPI_<name>_VERSION     such as 4.1.4
#   WEFT_MPI_<name>_LAUNCHER    its mpiexec
#   WEFT_MPI_<name>_LIBRARY_DIR where its libraries are
#   WEFT_MPI_<name>_LABELS      CTest labels: `mpi`, and `conda` for one from conda-forge
#
# The first of a name wins: WEFT_MPI_PREFIXES, the mpicc on PATH, the system's, and last, for the
# tests, what tests/mpi/runtimes has installed.

set(WEFT_MPI_PREFIXES "" CACHE STRING "Prefixes of further MPI libraries to build for")
set(WEFT_MPIS "")

function(weft_mpi_query result package prefix)
  set(search "")
  if(prefix)
    set(search PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR=${prefix}/lib/pkgconfig:${prefix}/lib64/pkgconfig)
  endif()
  execute_process(COMMAND ${CMAKE_COMMAND} -E env ${search} ${PKG_CONFIG_EXECUTABLE} ${ARGN} ${package}
                  OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

function(weft_mpi_import target library include_dir)
  add_library(${target} SHARED IMPORTED GLOBAL)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${library}
    INTERFACE_INCLUDE_DIRECTORIES ${include_dir}
    INTERFACE_COMPILE_DEFINITIONS "OMPI_SKIP_MPICXX;MPICH_SKIP_MPICXX"
    INTERFACE_LINK_OPTIONS LINKER:--allow-shlib-undefined)
endfunction()

# Adds the MPI that pkg-config knows as PACKAGE, under PREFIX or, if that is empty, in the system.
function(weft_find_mpi package family prefix)
  weft_mpi_query(version ${package} "${prefix}" --modversion)
  string(REGEX MATCH "^[0-9]+" major "${version}")
  set(name ${family})
  if(family STREQUAL "openmpi")
    string(APPEND name "${major}")
  endif()
  if(NOT major OR major LESS 4 OR name IN_LIST WEFT_MPIS)
    return()
  endif()

  weft_mpi_query(home ${package} "${prefix}" --variable=prefix)
  weft_mpi_query(library_dir ${package} "${prefix}" --variable=libdir)
  weft_mpi_query(include_dir ${package} "${prefix}" --variable=includedir)
  set(only NO_DEFAULT_PATH NO_CACHE)
  find_library(mpi_library NAMES mpi mpich PATHS ${library_dir} ${only})
  find_library(mpi_fortran NAMES mpi_mpifh mpifort mpichfort PATHS ${library_dir} ${only})
  find_program(mpi_launcher NAMES mpiexec.${family} mpiexec PATHS ${home}/bin ${only})
  if(NOT mpi_library OR NOT mpi_launcher OR NOT EXISTS ${include_dir}/mpi.h)
    return()
  endif()

  weft_mpi_import(Mpi::${name} ${mpi_library} ${include_dir})
  if(mpi_fortran)
    weft_mpi_import(Mpi::${name}_fortran ${mpi_fortran} ${include_dir})
    target_link_libraries(Mpi::${name}_fortran INTERFACE Mpi::${name})
  endif()
  set(labels mpi)
  if(EXISTS ${home}/conda-meta)
    list(APPEND labels conda)
  endif()
  message(STATUS "Found ${name} ${version}: ${mpi_launcher}")
  set(WEFT_MPIS ${WEFT_MPIS} ${name} PARENT_SCOPE)
  set(WEFT_MPI_${name}_VERSION ${version} PARENT_SCOPE)
  set(WEFT_MPI_${name}_LAUNCHER ${mpi_launcher} PARENT_SCOPE)
  set(WEFT_MPI_${name}_LIBRARY_DIR ${library_dir} PARENT_SCOPE)
  set(WEFT_MPI_${name}_LABELS ${labels} PARENT_SCOPE)
endfunction()

macro(weft_find_mpis_in prefix)
  weft_find_mpi(ompi-c openmpi "${prefix}")
  weft_find_mpi(mpich mpich "${prefix}")
endmacro()

foreach(prefix IN LISTS WEFT_MPI_PREFIXES)
  weft_find_mpis_in("${prefix}")
endforeach()

find_program(weft_mpicc mpicc NO_CACHE)
if(weft_mpicc)
  get_filename_component(weft_mpicc_prefix ${weft_mpicc}/../.. ABSOLUTE)
  weft_find_mpis_in("${weft_mpicc_prefix}")
endif()
weft_find_mpis_in("")

if(WEFT_BUILD_TESTS)
  if(DEFINED ENV{WEFT_MPI_CACHE})
    set(weft_mpi_cache $ENV{WEFT_MPI_CACHE})
  elseif(DEFINED ENV{XDG_CACHE_HOME})
    set(weft_mpi_cache $ENV{XDG_CACHE_HOME}/weft/mpi)
  else()
    set(weft_mpi_cache $ENV{HOME}/.cache/weft/mpi)
  endif()
  weft_find_mpis_in(${weft_mpi_cache}/openmpi5)
  weft_find_mpis_in(${weft_mpi_cache}/mpich)
endif()

if(NOT WEFT_MPIS)
  message(STATUS "Found no MPI: building without the preloaded library and the MPI tests")
endif()
