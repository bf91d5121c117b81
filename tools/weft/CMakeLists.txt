# CLI11 takes long to compile and parses one command line, so it is built apart and unoptimised.
add_library(weft_command_line OBJECT command.cpp)
target_include_directories(weft_command_line PUBLIC
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(weft_command_line PUBLIC WEFT_VERSION="${PROJECT_VERSION}")
target_compile_options(weft_command_line PRIVATE -O0)
target_link_libraries(weft_command_line PRIVATE CLI11::CLI11)

add_executable(weft_tool
  display.cpp
  doctor/cluster.cpp
  doctor/comparison.cpp
  doctor/doctor.cpp
  doctor/host_checks.cpp
  doctor/launcher.cpp
  doctor/loopback_checks.cpp
  doctor/pmi.cpp
  doctor/pmix.cpp
  doctor/probe.cpp
  doctor/software_checks.cpp
  info.cpp
  main.cpp
  ping/conversation.cpp
  ping/directory.cpp
  ping/echo.cpp
  ping/link.cpp
  ping/mcast.cpp
  ping/ping.cpp
  ping/stock.cpp
  ping/tester.cpp
  report/culprits.cpp
  report/job.cpp
  report/page.cpp
  report/report.cpp
  report/tables.cpp
  run/child.cpp
  run/commands.cpp
  run/components.cpp
  run/launch.cpp
  run/launcher_options.cpp
  run/rank_changes.cpp
  run/runtime.cpp
  run/setup.cpp
  run/slurm_export.cpp
  run/summary.cpp
  run/variables.cpp
  soft.cpp
  soft_control.cpp
  soft_counters.cpp
  soft_faults.cpp
  soft_hosts.cpp
  soft_launch.cpp
  soft_machine.cpp
  status/findings.cpp
  status/screen.cpp
  status/snapshot.cpp
  status/status.cpp
  status/wait_graph.cpp
  survey/survey.cpp
  tune/tune.cpp
)
set_target_properties(weft_tool PROPERTIES OUTPUT_NAME weft INSTALL_RPATH "$ORIGIN/../lib")
target_compile_options(weft_tool PRIVATE -O1)
target_link_libraries(weft_tool PRIVATE weft_command_line weft weft_format
                      nlohmann_json::nlohmann_json)
install(TARGETS weft_tool RUNTIME DESTINATION bin)
target_link_libraries(weft_tool PRIVATE weft_soft_fabric PkgConfig::hwloc)
add_dependencies(weft_tool weft-softhca)
target_link_libraries(weft_tool PRIVATE PkgConfig::ibverbs Threads::Threads)
# `weft doctor` loads libfabric only when it runs: some of its providers slow down every start.
target_include_directories(weft_tool SYSTEM PRIVATE ${fabric_INCLUDE_DIRS})

# Open MPI starts each rank through this. Linked statically, it ignores what is preloaded for the rank.
add_executable(weft-exec run/agent.cpp run/rank_changes.cpp run/variables.cpp)
target_include_directories(weft-exec PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(weft-exec PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)
include(CheckLinkerFlag)
check_linker_flag(CXX -static WEFT_CAN_LINK_STATICALLY)
if(WEFT_CAN_LINK_STATICALLY AND NOT WEFT_SANITIZE)
  target_link_options(weft-exec PRIVATE -static LINKER:--gc-sections)
endif()
install(TARGETS weft-exec RUNTIME DESTINATION lib/weft)
add_dependencies(weft_tool weft-exec)

# The ranks of `weft tune` and `weft survey`.
foreach(mpi IN LISTS WEFT_MPIS)
  add_executable(weft-timer-${mpi} tune/thresholds.cpp tune/timer.cpp)
  target_include_directories(weft-timer-${mpi} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(weft-timer-${mpi} PRIVATE weft weft_format Mpi::${mpi})
  add_executable(weft-survey-${mpi} survey/ranks.cpp)
  target_link_libraries(weft-survey-${mpi} PRIVATE Mpi::${mpi})
  set_target_properties(weft-timer-${mpi} weft-survey-${mpi} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft
    INSTALL_RPATH "$ORIGIN/.." INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS weft-timer-${mpi} weft-survey-${mpi} RUNTIME DESTINATION lib/weft)
endforeach()
