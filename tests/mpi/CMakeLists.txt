foreach(mpi IN LISTS WEFT_MPIS)
  add_library(mpi_payload-${mpi} STATIC payload.cpp)
  target_include_directories(mpi_payload-${mpi} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(mpi_payload-${mpi} PUBLIC Mpi::${mpi})

  add_executable(mpi_cases-${mpi} atomics.cpp collectives.cpp datatypes.cpp job.cpp layouts.cpp
                 main.cpp matching.cpp messages.cpp one_sided.cpp requests.cpp runtime_faults.cpp
                 threads.cpp window_limits.cpp windows.cpp)
  set_target_properties(mpi_cases-${mpi} PROPERTIES UNITY_BUILD ON)
  target_compile_options(mpi_cases-${mpi} PRIVATE -O0)
  target_link_libraries(mpi_cases-${mpi} PRIVATE mpi_payload-${mpi} Threads::Threads)
endforeach()

set(launchers "")
foreach(mpi IN LISTS WEFT_MPIS)
  string(APPEND launchers "${mpi} ${WEFT_MPI_${mpi}_LAUNCHER}\n")
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/tests/launchers "${launchers}")

# Registers the function TEST of SCRIPT, with any further arguments, under one MPI.
function(weft_add_mpi_test mpi script test)
  string(JOIN "_" name ${mpi} ${test} ${ARGN})
  add_test(NAME ${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${PROJECT_BINARY_DIR} ${mpi} ${test} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS "${WEFT_MPI_${mpi}_LABELS}" TIMEOUT 900
                       SKIP_RETURN_CODE 77)
endfunction()

foreach(mpi IN LISTS WEFT_MPIS)
  weft_add_mpi_test(${mpi} wrapper weft_run_sets_up_the_launcher)
  weft_add_mpi_test(${mpi} on_fabric puts_and_gets_need_nothing_of_their_target)
  set(routes mtl btl)
  if(mpi STREQUAL "mpich")
    set(routes ch4)
  elseif(mpi IN_LIST WEFT_NATIVE_MPIS)
    list(APPEND routes native)
  endif()
  foreach(route IN LISTS routes)
    # MPICH takes the provider through every lane.
    set(lanes shm ud rc xrc mixed lossy)
    if(route MATCHES "^[mb]tl$")
      set(lanes mixed lossy)
    endif()
    foreach(lane IN LISTS lanes)
      weft_add_mpi_test(${mpi} on_fabric every_case_passes ${route} ${lane})
    endforeach()
  endforeach()
endforeach()

foreach(mpi IN LISTS WEFT_NATIVE_MPIS)
  add_executable(mpi_lifetimes-${mpi} lifetimes.cpp)
  target_compile_options(mpi_lifetimes-${mpi} PRIVATE -O0)
  target_link_libraries(mpi_lifetimes-${mpi} PRIVATE mpi_payload-${mpi})
  add_library(other_layout-${mpi} MODULE other_layout.c)
  set_target_properties(other_layout-${mpi} PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(other_layout-${mpi} PRIVATE Mpi::${mpi}_internals)
  weft_add_mpi_test(${mpi} native native_route_keeps_its_promises)
  weft_add_mpi_test(${mpi} native native_route_carries_2_gib)
endforeach()

if("openmpi4" IN_LIST WEFT_MPIS)
  weft_add_mpi_test(openmpi4 wrapper weft_run_keeps_its_promises)
  foreach(test
      xrc_needs_a_qp_per_node_where_rc_needs_one_per_rank
      a_job_stays_within_its_connection_cap
      the_large_job_settings_carry_128_ranks
      an_idle_process_pins_at_most_2_mib_at_any_job_size
      a_job_outlives_broken_connections_and_dead_hcas
      windows_outlive_broken_connections_and_dead_hcas
      a_job_outlives_an_outage_of_a_minute
      hpcc_verifies
      netpipe_finds_no_corruption)
    weft_add_mpi_test(openmpi4 on_fabric ${test})
  endforeach()
  set_property(TEST openmpi4_every_case_passes_native_mixed APPEND PROPERTY LABELS quick)

  weft_add_roce_test(openmpi4_jobs_pass_on_soft_roce --guests 3
                     ${CMAKE_CURRENT_SOURCE_DIR}/in_guests ${PROJECT_BINARY_DIR} openmpi4 every_test)
endif()
