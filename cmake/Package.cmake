# `cpack` makes weft_<version>_<architecture>.deb.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME weft)
set(CPACK_PACKAGE_CONTACT "The Weft authors")
set(CPACK_PACKAGE_DESCRIPTION "\
Components that unmodified Open MPI loads, a libfabric provider for MPICH, the
weft command that runs and diagnoses jobs, and a C++ library with its own
connection manager.
Only jobs that ask for Weft use it.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ibverbs-providers)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin, libfabric-bin")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libexpected-dev, libibverbs-dev")

set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/DebianLayout.cmake)
set(CPACK_WEFT_ARCHITECTURE ${CMAKE_LIBRARY_ARCHITECTURE})
foreach(mpi IN LISTS WEFT_MPIS)
  if(NOT WEFT_MPI_${mpi}_LIBRARY_DIR MATCHES "^/usr/lib")
    list(APPEND CPACK_WEFT_FOREIGN_MPIS ${mpi})
  endif()
endforeach()

include(CPack)
