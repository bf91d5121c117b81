set(scenarios_for_every_mpi keeps_the_promises_of_mpi serves_fortran)
set(scenarios_for_openmpi4
  costs_at_most_three_sends_for_sixteen_nodes
  falls_back_together_when_all_multicast_is_dropped
  falls_back_together_when_one_join_fails
  keeps_two_jobs_on_one_group_address_apart
  names_a_missing_half_of_the_library
  paces_the_root_to_a_very_slow_receiver
  repairs_chosen_packets_while_the_root_is_away
  repairs_every_rate_of_loss
  uses_multicast_only_where_it_pays
  works_alone_beside_ucx)

foreach(mpi IN LISTS WEFT_MPIS)
  add_executable(bcast_cases-${mpi} main.cpp semantics.cpp traffic.cpp)
  set_target_properties(bcast_cases-${mpi} PROPERTIES UNITY_BUILD ON)
  target_compile_options(bcast_cases-${mpi} PRIVATE -O0)
  target_link_libraries(bcast_cases-${mpi} PRIVATE mpi_payload-${mpi} Threads::Threads)
  add_dependencies(bcast_cases-${mpi} weft-bcast-${mpi})

  set(arguments ${PROJECT_BINARY_DIR} ${mpi} ${WEFT_MPI_${mpi}_LAUNCHER})
  foreach(scenario IN LISTS scenarios_for_every_mpi scenarios_for_${mpi})
    add_test(NAME bcast_${scenario}-${mpi}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scenario ${arguments} ${scenario})
    set_tests_properties(bcast_${scenario}-${mpi} PROPERTIES
                         LABELS "${WEFT_MPI_${mpi}_LABELS}" TIMEOUT 900)
  endforeach()
  if(mpi STREQUAL "openmpi4")
    weft_add_roce_test(bcast_crosses_three_guests_also_with_loss --guests 3
                       ${PROJECT_SOURCE_DIR}/tests/roce/bcast_test ${arguments})
  endif()
endforeach()
