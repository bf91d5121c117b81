#include "tools/weft/command.hpp"
#include "tools/weft/doctor/doctor.hpp"
#include "tools/weft/info.hpp"
#include "tools/weft/ping/commands.hpp"
#include "tools/weft/report/report.hpp"
#include "tools/weft/run/commands.hpp"
#include "tools/weft/soft.hpp"
#include "tools/weft/status/status.hpp"
#include "tools/weft/survey/survey.hpp"
#include "tools/weft/tune/tune.hpp"

int main(int argc, char** argv) {
  using namespace weft::tool;
  const std::vector<Command> commands = {
      info_command(), doctor_command(), status_command(), report_command(),
      ping_command(), mcast_command(),  run_command(),    env_command(),
      tune_command(), survey_command(), soft_command(),   soft_control_command()};
  return dispatch(commands, argc, argv);
}
