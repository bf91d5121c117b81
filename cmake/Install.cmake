# What is installed besides the binaries. No file names the prefix, so the tree can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS weft EXPORT WeftTargets LIBRARY DESTINATION lib)
install(DIRECTORY include/weft DESTINATION include)

install(EXPORT WeftTargets NAMESPACE Weft:: DESTINATION lib/cmake/Weft)
write_basic_package_version_file(WeftConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/WeftConfig.cmake ${PROJECT_BINARY_DIR}/WeftConfigVersion.cmake
        DESTINATION lib/cmake/Weft)
configure_file(cmake/weft.pc.in weft.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft.pc DESTINATION lib/pkgconfig)

file(GLOB weft_man_pages CONFIGURE_DEPENDS docs/man/*.[1-9])
foreach(page IN LISTS weft_man_pages)
  string(REGEX MATCH ".$" section ${page})
  install(FILES ${page} DESTINATION share/man/man${section})
endforeach()

# Laid out as in the source tree, so that the manual's links hold.
install(FILES README.md LICENSE DESTINATION share/doc/weft OPTIONAL)
install(DIRECTORY docs examples DESTINATION share/doc/weft OPTIONAL)
install(DIRECTORY configs DESTINATION share/weft OPTIONAL)
