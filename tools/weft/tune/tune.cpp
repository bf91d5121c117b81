#include "tools/weft/tune/tune.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <memory>

#include "tools/weft/display.hpp"
#include "tools/weft/run/child.hpp"
#include "tools/weft/run/commands.hpp"
#include "tools/weft/run/setup.hpp"

namespace weft::tool {
namespace {

struct Tuning {
  Request request;
  std::string output = "weft.conf";
  bool check = false;
  double seconds = 0.2;
};

tl::unexpected<Error> refusal(Status status, std::string message) {
  return tl::unexpected(Error{status, std::move(message)});
}

/// The launcher's command, with the timer as its program.
Result<Launch> prepare(const Tuning& tuning, const std::string& output) {
  Request request = tuning.request;
  Words& command = request.command;
  if (!command.empty() && command[0] == "--") command.erase(command.begin());
  if (command.empty() || command[0].starts_with('-')) {
    return refusal(Status::invalid_argument,
                   "there is no launcher; type, for example: weft tune mpirun -np 64");
  }
  if (!(tuning.seconds > 0 && tuning.seconds <= 60)) {
    return refusal(Status::invalid_argument, "--seconds takes more than 0, and at most 60");
  }
  const Result<Mpi> mpi = recognise_mpi(request.mpi, command[0]);
  const Result<std::string> timer =
      mpi.and_then([](Mpi found) { return find_mpi_program("weft-timer", found); });
  if (!timer) return tl::unexpected(timer.error());
  command.insert(command.end(), {*timer, std::to_string(tuning.seconds)});
  if (!tuning.check) command.push_back(output);
  return set_up(request);
}

int tune(const Tuning& tuning) {
  const std::string output = std::filesystem::absolute(tuning.output.empty() ? "." : tuning.output);
  if (const Result<> free = tuning.check ? Result<>() : check_is_new(output); !free)
    return show_error(free.error());
  Result<Launch> launch = prepare(tuning, output);
  if (!launch) return show_error(launch.error());
  // The timer reaches the MPI's own collectives on communicators that have had fewer calls.
  launch->replace("FI_WEFT_BCAST_MIN_CALLS", "2000");
  if (!tuning.check) {
    launch->replace("FI_WEFT_BCAST", "auto");
    launch->replace("FI_WEFT_BCAST_MIN_NODES", "2");
    for (const char* name : {"BCAST", "ALLREDUCE", "ALLGATHER"}) {
      launch->replace(fmt::format("FI_WEFT_{}_MAX_SIZE", name), "1TiB");
    }
  }
  if (const Result<> told = launch->forward(); !told) return show_error(told.error());
  const Result<int> status = run_child(launch->command(), launch->environment());
  if (!status) return show_error(status.error());
  if (*status != 0 || tuning.check) return *status;
  if (!std::filesystem::exists(output)) {
    return show_error(
        {Status::not_found, fmt::format("{} is not on this host; choose a folder that rank 0 "
                                        "shares with it, or copy the settings above",
                                        output)});
  }
  fmt::print("Use them with FI_WEFT_CONFIG={}\n", output);
  return 0;
}

}  // namespace

Command tune_command() {
  const auto tuning = std::make_shared<Tuning>();
  std::vector<Option> options = request_options(tuning->request);
  options.insert(options.end(),
                 {{.name = "-o,--output",
                   .help = "The settings file to write (weft.conf)",
                   .target = &tuning->output,
                   .value_name = "FILE"},
                  {.name = "--check",
                   .help = "Write nothing, and time the thresholds that are in force",
                   .target = &tuning->check},
                  {.name = "--seconds",
                   .help = "Time for each figure (0.2)",
                   .target = &tuning->seconds,
                   .value_name = "S"}});
  return {.name = "tune",
          .summary = "Time the collectives beside the MPI's own, and write their thresholds",
          .options = options,
          .trailing = &tuning->request.command,
          .footer =
              "The launcher of a typical job follows the options, with no program:\n  weft tune "
              "mpirun -np 64",
          .run = [tuning] { return tune(*tuning); }};
}

}  // namespace weft::tool
