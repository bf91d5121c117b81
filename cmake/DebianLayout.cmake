# Run by CPack on the staged files, just before it packs them.

set(usr ${CPACK_TEMPORARY_DIRECTORY}/usr)

# Debian's libfabric looks here when no variable is set.
set(providers ${usr}/lib/${CPACK_WEFT_ARCHITECTURE}/libfabric)
file(MAKE_DIRECTORY ${providers})
file(CHMOD ${providers} ${providers}/.. PERMISSIONS ${CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
file(CREATE_LINK ../../libfabric/libweft-fi.so ${providers}/libweft-fi.so SYMBOLIC)

# These would point at an MPI that exists only on the machine that built them.
foreach(mpi IN LISTS CPACK_WEFT_FOREIGN_MPIS)
  file(REMOVE ${usr}/lib/weft/libweft-bcast-${mpi}.so ${usr}/lib/weft/libweft-mpi-${mpi}.so
       ${usr}/lib/weft/weft-timer-${mpi} ${usr}/lib/weft/weft-survey-${mpi})
  file(REMOVE_RECURSE ${usr}/lib/weft/libweft-${mpi}.so ${usr}/lib/weft/${mpi})
endforeach()

file(COPY_FILE ${usr}/share/doc/weft/LICENSE ${usr}/share/doc/weft/copyright)
file(GLOB pages ${usr}/share/man/man*/*)
foreach(page IN LISTS pages)
  execute_process(COMMAND gzip --best --no-name ${page} COMMAND_ERROR_IS_FATAL ANY)
endforeach()
