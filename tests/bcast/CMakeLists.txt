set(scenarios_for_every_mpi keeps_the_promises_of_mpi serves_fortran
  serves_any_ranks_at_any_loss serves_64_ranks serves_one_node_and_two_ranks)
set(scenarios_for_openmpi5 works_alone_beside_ucx)
set(scenarios_for_openmpi4
  carries_more_than_two_gibibytes
  costs_at_most_three_sends_for_sixteen_nodes
  costs_nothing_on_short_lived_communicators
  fails_on_all_ranks_when_one_dies
  falls_back_together_when_all_multicast_is_dropped
  falls_back_together_when_one_join_fails
  keeps_two_jobs_on_one_group_address_apart
  moves_multicast_to_another_port
  names_a_missing_half_of_the_library
  paces_the_root_to_a_very_slow_receiver
  repairs_chosen_packets_while_the_root_is_away
  repairs_every_rate_of_loss
  sends_each_byte_of_an_allgather_once
  tunes_its_thresholds
  uses_multicast_only_where_it_pays
  works_alone_beside_ucx)
set(preload_scenarios gives_right_data_when_the_preload_is_uneven lets_a_profiler_see_every_call
  agrees_across_hosts steps_aside_in_another_mpi)
if(NOT WEFT_SANITIZE)
  list(APPEND preload_scenarios works_under_sanitizers)
endif()

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_executable(interpreter interpreter.cpp)
target_link_libraries(interpreter PRIVATE ${CMAKE_DL_LIBS})

# One small job in many builds, and the profilers that it meets.
function(weft_add_preload_programs mpi)
  foreach(hidden "" _HIDES_BCAST _HIDES_INIT)
    add_library(profiler${hidden}-${mpi} SHARED profiler.cpp)
    string(REGEX REPLACE "^_" "" definition "${hidden}")
    target_compile_definitions(profiler${hidden}-${mpi} PRIVATE ${definition})
    target_include_directories(profiler${hidden}-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
    target_link_libraries(profiler${hidden}-${mpi} PRIVATE Mpi::${mpi} ${CMAKE_DL_LIBS})
  endforeach()

  add_library(bcast_job_object-${mpi} OBJECT small_job.cpp)
  target_compile_options(bcast_job_object-${mpi} PRIVATE -O0)
  target_link_libraries(bcast_job_object-${mpi} PUBLIC Mpi::${mpi})
  add_executable(bcast_job-${mpi})
  add_executable(bcast_job_profiled-${mpi})
  add_library(bcast_job_module-${mpi} MODULE)
  target_link_libraries(bcast_job-${mpi} PRIVATE bcast_job_object-${mpi})
  foreach(kind profiled module)
    target_link_libraries(bcast_job_${kind}-${mpi} PRIVATE profiler-${mpi} bcast_job_object-${mpi})
  endforeach()
  if(NOT WEFT_SANITIZE)
    foreach(sanitizer address thread)
      add_executable(bcast_job_${sanitizer}-${mpi} small_job.cpp)
      target_compile_options(bcast_job_${sanitizer}-${mpi} PRIVATE -O0 -fsanitize=${sanitizer})
      target_link_options(bcast_job_${sanitizer}-${mpi} PRIVATE -fsanitize=${sanitizer})
      target_link_libraries(bcast_job_${sanitizer}-${mpi} PRIVATE Mpi::${mpi})
    endforeach()
  endif()
endfunction()

foreach(mpi IN LISTS WEFT_MPIS)
  add_executable(bcast_cases-${mpi} collectives.cpp main.cpp semantics.cpp traffic.cpp)
  set_target_properties(bcast_cases-${mpi} PROPERTIES UNITY_BUILD ON)
  target_compile_options(bcast_cases-${mpi} PRIVATE -O0)
  target_link_libraries(bcast_cases-${mpi} PRIVATE mpi_payload-${mpi} Threads::Threads)
  add_dependencies(bcast_cases-${mpi} weft-bcast-${mpi})

  set(arguments ${PROJECT_BINARY_DIR} ${mpi} ${WEFT_MPI_${mpi}_LAUNCHER})
  foreach(scenario IN LISTS scenarios_for_every_mpi scenarios_for_${mpi})
    add_test(NAME bcast_${scenario}-${mpi}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scenario ${arguments} ${scenario})
    set_tests_properties(bcast_${scenario}-${mpi} PROPERTIES
                         LABELS "${WEFT_MPI_${mpi}_LABELS}" TIMEOUT 900 SKIP_RETURN_CODE 77)
  endforeach()
  weft_add_preload_programs(${mpi})
  foreach(scenario IN LISTS preload_scenarios)
    add_test(NAME preload_${scenario}-${mpi}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/preload ${arguments} ${scenario})
    set_tests_properties(preload_${scenario}-${mpi} PROPERTIES
                         LABELS "${WEFT_MPI_${mpi}_LABELS}" TIMEOUT 900 SKIP_RETURN_CODE 77)
  endforeach()
  if(mpi STREQUAL "openmpi4")
    weft_add_roce_test(bcast_crosses_three_guests_also_with_loss --guests 3
                       ${PROJECT_SOURCE_DIR}/tests/roce/bcast_test ${arguments})
  endif()
endforeach()
