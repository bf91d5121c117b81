foreach(mpi IN LISTS WEFT_MPIS)
  add_executable(mpi_bench-${mpi} main.cpp measure.cpp one_sided.cpp placement.cpp workloads.cpp)
  target_link_libraries(mpi_bench-${mpi} PRIVATE mpi_payload-${mpi})
endforeach()

# The first MPI is the one that `mpirun` starts, unless WEFT_MPI_PREFIXES names another.
if(WEFT_MPIS)
  list(GET WEFT_MPIS 0 default_mpi)
  add_executable(mpi_demo demo.cpp measure.cpp)
  target_link_libraries(mpi_demo PRIVATE mpi_payload-${default_mpi})
  add_custom_target(demo)
  add_dependencies(demo mpi_demo weft_tool)
  foreach(plugin weft-fi weft-bcast-${default_mpi} weft-pml-${default_mpi} weft-osc-${default_mpi}
                 weft-coll-${default_mpi})
    if(TARGET ${plugin})
      add_dependencies(demo ${plugin})
    endif()
  endforeach()
endif()

add_test(NAME bench_tables_hold_medians_and_ratios COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/table_test)
set_tests_properties(bench_tables_hold_medians_and_ratios PROPERTIES LABELS "tools;quick")

add_executable(fabric_latency fabric_latency.cpp)
target_link_libraries(fabric_latency PRIVATE PkgConfig::fabric)

pkg_check_modules(ucx IMPORTED_TARGET ucx)
find_path(CALLGRIND_INCLUDE_DIR valgrind/callgrind.h)
if(ucx_FOUND AND CALLGRIND_INCLUDE_DIR)
  add_executable(count_instructions
    instructions_main.cpp instructions_ucx.cpp instructions_weft.cpp)
  target_include_directories(count_instructions PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(count_instructions PRIVATE PkgConfig::fabric PkgConfig::ucx)
endif()

if(CALLGRIND_INCLUDE_DIR)
  foreach(mpi IN LISTS WEFT_NATIVE_MPIS)
    add_executable(count_calls-${mpi} calls.cpp)
    target_link_libraries(count_calls-${mpi} PRIVATE Mpi::${mpi})
  endforeach()
endif()
