# find_package(Weft) gives the target Weft::weft.

include(CMakeFindDependencyMacro)
find_dependency(tl-expected)

include(${CMAKE_CURRENT_LIST_DIR}/WeftTargets.cmake)
