# Language level, warnings, sanitizers, and a build tree laid out like an installed one.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# A vector load of fields that were just stored one by one must wait until all earlier stores have
# left the core, and on the shm lane one of those is a cache miss.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG -fno-tree-slp-vectorize")
# Link-time optimisation inlines C into C++ only if both have the same options.
set(CMAKE_C_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Designated initialisers leave out fields on purpose.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-plt>")

# For tools/check. A compiler that we have not tried may warn, and must still build Weft.
option(WEFT_WERROR "Treat compiler warnings as errors" OFF)
if(WEFT_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Werror>)
endif()

# Older processors take a prefetch for writing as a no-op.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-mprfchw>)
endif()

if(WEFT_SANITIZE)
  # Instrumented code takes three times as long to compile at -O2, and draws false warnings.
  add_compile_options(-fsanitize=${WEFT_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -Og -w -UNDEBUG -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${WEFT_SANITIZE})
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Makes TARGET a library for other people's programs, built and installed in FOLDER under lib/.
# It is never unloaded, since its threads and exit handlers outlive dlclose.
function(weft_loadable_library target folder)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder}
    INSTALL_RPATH "$ORIGIN/..")
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
  install(TARGETS ${target} LIBRARY DESTINATION lib/${folder})
endfunction()
