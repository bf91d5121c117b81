find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
pkg_check_modules(rdmacm REQUIRED IMPORTED_TARGET librdmacm)
pkg_check_modules(fabric REQUIRED IMPORTED_TARGET libfabric)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)

# Header-only, so that a plugin brings no library into its host.
find_package(tl-expected REQUIRED)
find_package(Boost REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(FMT_INCLUDE_DIR fmt/core.h REQUIRED)

# {fmt}'s out-of-line half, compiled once and linked privately into each binary.
add_library(weft_format STATIC ${PROJECT_SOURCE_DIR}/cmake/format.cpp)
target_include_directories(weft_format SYSTEM PUBLIC ${FMT_INCLUDE_DIR})
