#include "tools/weft/run/commands.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <memory>

#include "tools/weft/display.hpp"
#include "tools/weft/run/child.hpp"
#include "tools/weft/run/setup.hpp"
#include "tools/weft/run/summary.hpp"
#include "tools/weft/status/status.hpp"

namespace weft::tool {
namespace {

/// As MPICH reads a switch.
bool is_on(std::string value) {
  for (char& letter : value) letter = static_cast<char>(std::tolower(letter));
  return value == "1" || value == "yes" || value == "true" || value == "on";
}

int run_on_weft(Request request, bool quiet) {
  Words& command = request.command;
  if (!command.empty() && command[0] == "--") command.erase(command.begin());
  if (command.empty() || command[0].starts_with('-')) {
    const std::string fault = command.empty() ? "no launcher" : "no option " + command[0];
    return show_error(
        {Status::invalid_argument,
         fmt::format("there is {}; type, for example: weft run mpirun -np 4 ./app", fault)});
  }
  Result<Launch> launch = set_up(request);
  if (!launch) return show_error(launch.error());

  const JobRecord record(launch->value_of("FI_WEFT_STATS"), launch->may_span_hosts());
  if (!record.folder().empty()) launch->replace("FI_WEFT_STATS", record.folder());
  const bool mpich_serves_node =
      launch->mpi() == Mpi::mpich && !is_on(launch->value_of(mpich_no_local_variable));
  if (const Result<> told = launch->forward(); !told) return show_error(told.error());
  const Result<int> status = run_child(launch->command(), launch->environment(),
                                       [&] { print_findings_of(record.folder()); });
  if (!status) return show_error(status.error());

  const Summary summary = record.summarise(*status == 0, mpich_serves_node);
  if (summary.is_warning || !quiet) {
    fmt::print(stderr, "weft: {}{}\n", summary.is_warning ? "warning: " : "", summary.text);
  }
  return *status;
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("+,-./:=@_").find(letter) != std::string::npos;
  };
  if (std::all_of(text.begin(), text.end(), is_plain)) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

int print_variables(const Request& request, bool forward) {
  Result<Launch> launch = set_up(request);
  if (!launch) return show_error(launch.error());
  if (const Result<> told = forward ? launch->forward() : Result<>(); !told) {
    return show_error(told.error());
  }
  for (const auto& [name, value] : launch->added()) {
    fmt::print("export {}={}\n", name, shell_word(value));
  }
  return 0;
}

}  // namespace

std::vector<Option> request_options(Request& request) {
  return {{.name = "--route",
           .help = "Open MPI's route to Weft (native, or btl where that does not fit)",
           .target = &request.route,
           .value_name = "ROUTE",
           .choices = {"native", "mtl", "btl"}},
          {.name = "--mpi",
           .help = "The program's MPI (by default the launcher's, or that of mpiexec on PATH)",
           .target = &request.mpi,
           .value_name = "NAME",
           .choices = mpi_names()}};
}

Command run_command() {
  const auto request = std::make_shared<Request>();
  const auto quiet = std::make_shared<bool>(false);
  std::vector<Option> options = request_options(*request);
  options.push_back({.name = "-q,--quiet", .help = "Print no summary line", .target = quiet.get()});
  return {.name = "run",
          .summary = "Run mpirun, mpiexec, srun or a job script on Weft",
          .options = options,
          .trailing = &request->command,
          .footer =
              "The launcher and its arguments follow the options:\n"
              "  weft run mpirun -np 8 ./app",
          .run = [request, quiet] { return run_on_weft(*request, *quiet); }};
}

Command env_command() {
  const auto request = std::make_shared<Request>();
  const auto forward = std::make_shared<bool>(false);
  std::vector<Option> options = request_options(*request);
  options.push_back({.name = "--forward",
                     .help = "Also have Open MPI pass them over ssh (version 4 then refuses -x)",
                     .target = forward.get()});
  return {.name = "env",
          .summary = "Print the variables that `weft run` sets, as shell commands",
          .options = options,
          .footer = "In a job script:\n  eval \"$(weft env)\"; srun ./app",
          .run = [request, forward] { return print_variables(*request, *forward); }};
}

}  // namespace weft::tool
