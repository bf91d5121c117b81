# libFuzzer programs. They are built by clang whatever compiles the rest, so by custom commands.

find_program(WEFT_FUZZ_COMPILER NAMES clang++ clang++-14)
set(WEFT_FUZZ_SECONDS 2 CACHE STRING "How long CTest runs each fuzzer")
set(weft_fuzz_flags -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined
    -fno-sanitize-recover=all)
if(WEFT_WERROR)
  list(APPEND weft_fuzz_flags -Werror)
endif()

# Compiles SOURCE once, however many fuzzers use it. Sets `object` and `object_target`.
function(weft_fuzz_object source)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
  string(MAKE_C_IDENTIFIER instrumented_${name} target)
  set(output ${PROJECT_BINARY_DIR}/tests/fuzz/${target}.o)
  if(NOT TARGET ${target})
    add_custom_command(OUTPUT ${output}
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${WEFT_FUZZ_COMPILER} ${weft_fuzz_flags}
              -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
              -DWEFT_VERSION="${PROJECT_VERSION}" -MD -MF ${output}.d -c ${source} -o ${output}
      DEPENDS ${source} DEPFILE ${output}.d COMMENT "Instrumenting ${name}" VERBATIM)
    add_custom_target(${target} DEPENDS ${output})
  endif()
  set(object ${output} PARENT_SCOPE)
  set(object_target ${target} PARENT_SCOPE)
endfunction()

# weft_add_fuzzer(NAME SOURCES file... [OPTIONS libfuzzer-option...])
#
# SOURCES are the fuzzer's own file and the core files it needs, which may be named from the root
# of the tree. Inputs in corpus/NAME, if there is such a folder, seed the run.
function(weft_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;OPTIONS")
  set(sources ${PROJECT_SOURCE_DIR}/core/base/error.cpp ${PROJECT_SOURCE_DIR}/cmake/format.cpp)
  foreach(source IN LISTS arg_SOURCES)
    if(source MATCHES "^(core|plugin|tools)/")
      set(source ${PROJECT_SOURCE_DIR}/${source})
    endif()
    file(REAL_PATH ${source} source)
    list(APPEND sources ${source})
  endforeach()
  list(REMOVE_DUPLICATES sources)

  # Never built: it puts the fuzzer's own files in compile_commands.json, for clang-tidy.
  set(own_sources ${sources})
  list(FILTER own_sources INCLUDE REGEX "/tests/fuzz/")
  add_library(${name}_lint OBJECT EXCLUDE_FROM_ALL ${own_sources})
  target_link_libraries(${name}_lint PRIVATE weft_core)

  if(NOT WEFT_FUZZ_COMPILER)
    message(STATUS "No clang++, so ${name} is not built")
    return()
  endif()
  foreach(source IN LISTS sources)
    weft_fuzz_object(${source})
    list(APPEND objects ${object})
    list(APPEND object_targets ${object_target})
  endforeach()

  set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
  set(findings ${CMAKE_CURRENT_BINARY_DIR}/corpus/${name})
  file(MAKE_DIRECTORY ${findings} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  add_custom_command(OUTPUT ${program}
    COMMAND ${WEFT_FUZZ_COMPILER} ${weft_fuzz_flags} ${objects} -Wl,--as-needed
            ${ibverbs_LINK_LIBRARIES} -o ${program}
    DEPENDS ${objects} COMMENT "Linking fuzzer ${name}" VERBATIM)
  add_custom_target(${name} ALL DEPENDS ${program})
  add_dependencies(${name} ${object_targets})

  file(GLOB seeds ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  # clang 14's ASan sometimes fails to start where addresses are randomised by more than 28 bits.
  add_test(NAME ${name}
           COMMAND setarch --addr-no-randomize ${program} -max_total_time=${WEFT_FUZZ_SECONDS}
                   -timeout=60 ${arg_OPTIONS} ${findings} ${seeds})
  math(EXPR limit "${WEFT_FUZZ_SECONDS} + 180")
  set_tests_properties(${name} PROPERTIES LABELS fuzz TIMEOUT ${limit})
endfunction()
