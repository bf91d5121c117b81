# The scripts share the MPI tests' helpers, and so their arguments: BUILD MPI TEST.
function(weft_add_tool_test script mpi test)
  add_test(NAME ${mpi}_${test}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${PROJECT_BINARY_DIR} ${mpi} ${test})
  set(labels ${WEFT_MPI_${mpi}_LABELS})
  list(REMOVE_ITEM labels mpi)
  set_tests_properties(${mpi}_${test} PROPERTIES LABELS "tools;${labels}" TIMEOUT 600
                       SKIP_RETURN_CODE 77)
endfunction()

foreach(mpi IN LISTS WEFT_MPIS)
  weft_add_tool_test(doctor ${mpi} doctor_names_the_node_that_is_cut_off)
  weft_add_tool_test(command_line ${mpi} weft_run_leaves_the_command_alone)
  weft_add_tool_test(slurm ${mpi} srun_starts_jobs_on_weft)

  add_executable(troubled_job-${mpi} troubled_job.cpp)
  target_compile_options(troubled_job-${mpi} PRIVATE -O0)
  target_link_libraries(troubled_job-${mpi} PRIVATE Mpi::${mpi})
  if(mpi IN_LIST WEFT_NATIVE_MPIS)
    weft_add_tool_test(status ${mpi} status_names_the_ranks_of_each_hang)
  else()
    weft_add_tool_test(status ${mpi} status_shows_what_the_provider_knows)
  endif()
endforeach()

if("openmpi4" IN_LIST WEFT_MPIS)
  weft_add_tool_test(doctor openmpi4 doctor_finds_each_fault_of_a_host)
  weft_add_tool_test(command_line openmpi4 the_launcher_gets_each_signal_once)
  weft_add_tool_test(info openmpi4 info_explains_the_choice)
  weft_add_tool_test(info openmpi4 each_rank_of_a_job_takes_its_nearest_port)
  weft_add_tool_test(messages openmpi4 the_command_remarks_on_likely_slips)
  weft_add_tool_test(messages openmpi4 a_limit_on_file_size_is_named)
  weft_add_tool_test(report openmpi4 report_sums_what_the_files_say)
  weft_add_tool_test(report openmpi4 a_job_warns_once_and_its_report_has_every_rank)
  weft_add_tool_test(report openmpi4 report_names_a_slow_rank_and_a_dead_port)
  weft_add_tool_test(status openmpi4 status_refuses_another_user)
  weft_add_tool_test(status openmpi4 status_and_statistics_reach_128_ranks)
  weft_add_tool_test(status openmpi4 statistics_outlive_an_abort)
  weft_add_tool_test(doctor openmpi4 survey_writes_one_file)
endif()

set(tested display.cpp doctor/comparison.cpp status/findings.cpp status/screen.cpp
    status/snapshot.cpp status/wait_graph.cpp tune/thresholds.cpp)
list(TRANSFORM tested PREPEND ${PROJECT_SOURCE_DIR}/tools/weft/)
weft_add_gtest(tool_test SOURCES comparison_test.cpp findings_test.cpp thresholds_test.cpp ${tested}
               LIBRARIES weft_core)

add_test(NAME troubleshooting_quotes_real_messages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/manual)
set_tests_properties(troubleshooting_quotes_real_messages PROPERTIES LABELS "tools;quick")
