# libweft.so exports only what include/weft declares. Unit tests link weft_core instead, which
# holds the same objects with their internals in reach.
add_library(weft SHARED)
add_library(Weft::weft ALIAS weft)
add_library(weft_core STATIC)

set(weft_core_libraries weft_format PkgConfig::ibverbs PkgConfig::rdmacm PkgConfig::hwloc
    Threads::Threads)

# Declares one folder of the core.
function(weft_core_layer name)
  add_library(weft_${name} OBJECT ${ARGN})
  target_include_directories(weft_${name} PRIVATE
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(weft_${name} PRIVATE WEFT_VERSION="${PROJECT_VERSION}")
  target_link_libraries(weft_${name} PRIVATE ${weft_core_libraries} tl::expected Boost::headers
                        nlohmann_json::nlohmann_json)
  target_sources(weft PRIVATE $<TARGET_OBJECTS:weft_${name}>)
  target_sources(weft_core PRIVATE $<TARGET_OBJECTS:weft_${name}>)
endfunction()

foreach(layer base verbs topo cm memory lane peer protocol msg bcast coll status)
  add_subdirectory(${layer})
endforeach()

target_include_directories(weft PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(weft PUBLIC cxx_std_20)
target_link_libraries(weft PUBLIC tl::expected PRIVATE ${weft_core_libraries})
target_link_options(weft PRIVATE LINKER:-z,nodelete LINKER:-z,defs LINKER:-Bsymbolic-functions)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE CXX)

target_include_directories(weft_core PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(weft_core PUBLIC ${weft_core_libraries} tl::expected Boost::headers)
set_target_properties(weft_core PROPERTIES LINKER_LANGUAGE CXX)
