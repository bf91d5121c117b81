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

add_custom_command(OUTPUT weft.1
  COMMAND ${PROJECT_SOURCE_DIR}/cmake/man_page $<TARGET_FILE:weft_tool>
          ${PROJECT_SOURCE_DIR}/docs/man/weft.1.in weft.1
  DEPENDS weft_tool cmake/man_page docs/man/weft.1.in VERBATIM)
add_custom_target(man_page ALL DEPENDS weft.1)
install(FILES ${PROJECT_BINARY_DIR}/weft.1 DESTINATION share/man/man1)
install(FILES docs/man/fi_weft.7 DESTINATION share/man/man7)

# Laid out as in the source tree, so that the manual's links hold.
install(FILES README.md LICENSE DESTINATION share/doc/weft OPTIONAL)
install(DIRECTORY docs examples DESTINATION share/doc/weft PATTERN man EXCLUDE)
install(DIRECTORY configs DESTINATION share/weft)
