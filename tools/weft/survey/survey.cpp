#include "tools/weft/survey/survey.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>

#include "tools/weft/display.hpp"
#include "tools/weft/run/child.hpp"
#include "tools/weft/run/setup.hpp"
#include "weft/version.hpp"

namespace weft::tool {
namespace {

struct SurveyOptions {
  std::string hosts;
  std::string mpi;
  std::string output = "weft-survey.txt";
  std::uint64_t timeout = 600;
  double seconds = 0.2;
  Words launcher;
};

struct Step {
  std::string title;
  Words command;
  Variables variables = {};
  /// Its figures are those of this contender.
  std::string contender = {};
  /// Its failure says nothing against Weft's defaults.
  bool is_optional = false;
};

Words joined(std::initializer_list<Words> parts) {
  Words all;
  for (const Words& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

Variables on_ucx(Mpi mpi) {
  if (mpi == Mpi::mpich) return {{"MPIR_CVAR_CH4_NETMOD", "ucx"}};
  Variables variables = {
      {"OMPI_MCA_pml", "ucx"}, {"OMPI_MCA_coll", "^weft"}, {"OMPI_MCA_btl", "self"}};
  // Otherwise Open MPI takes UCX only on the cards of one maker.
  for (const char* name :
       {"pml_ucx_tls", "pml_ucx_devices", "opal_common_ucx_tls", "opal_common_ucx_devices"}) {
    variables[fmt::format("OMPI_MCA_{}", name)] = "any";
  }
  return variables;
}

std::vector<Step> plan(const Words& launcher, Mpi mpi, const std::string& program, double seconds) {
  const std::string weft = std::filesystem::read_symlink("/proc/self/exe");
  const Words run = joined({{weft, "run", "--mpi", name_of(mpi)}, launcher});
  const Words check = joined({run, {program, "check"}});
  const std::string time = std::to_string(seconds);
  return {
      {"The hosts' ports", joined({launcher, {weft, "info"}})},
      {"The doctor", joined({launcher, {weft, "doctor"}})},
      {"Data checks with the defaults", check},
      {"Data checks on ud alone", check, {{"FI_WEFT_LANES", "ud"}}},
      {"Data checks on xrc", check, {{"FI_WEFT_LANES", "ud,xrc"}}, "", true},
      {"Data checks with all collectives by multicast",
       check,
       {{"FI_WEFT_BCAST", "multicast"}},
       "",
       true},
      {"Benchmarks on Weft", joined({run, {program, "time", time}}), {}, "Weft"},
      {"Benchmarks on UCX", joined({launcher, {program, "time", time}}), on_ucx(mpi), "UCX", true},
      {"Collectives beside the MPI's own",
       joined({{weft, "tune", "--check", "--seconds", time, "--mpi", name_of(mpi)}, launcher})}};
}

/// Gathers the lines `figure VALUE NAME` into columns.
class Figures {
 public:
  void read(const std::string& contender, const std::string& output) {
    std::istringstream lines(output);
    for (std::string line, word, value, name; std::getline(lines, line);) {
      std::istringstream words(line);
      if (!(words >> word >> value >> std::ws) || word != "figure" || !std::getline(words, name))
        continue;
      if (!values_.contains(name)) names_.push_back(name);
      values_[name][contender] = value;
    }
  }

  std::string text() {
    Table table{"Between the first rank and the last", {"Figure", "Weft", "UCX"}};
    for (const std::string& name : names_) {
      const auto value_of = [&](const char* contender) {
        return values_[name].try_emplace(contender, "-").first->second;
      };
      table.rows.push_back({name, value_of("Weft"), value_of("UCX")});
    }
    return to_text(table);
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::map<std::string, std::string>> values_;
};

/// The file grows step by step, so that it is of use even if the survey is cut short.
int run_steps(const std::vector<Step>& steps, std::ofstream& file, std::chrono::seconds patience) {
  Figures figures;
  std::string outcomes;
  bool is_good = true;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    fmt::print("[{}/{}] {} ... ", i + 1, steps.size(), step.title);
    std::fflush(stdout);
    Variables variables = step.variables;
    file << "\n== " << step.title << "\n$";
    for (const auto& [name, value] : variables) file << ' ' << name << '=' << value;
    for (const std::string& word : step.command) file << ' ' << word;
    file << std::endl;
    variables.merge(inherited_variables());
    const auto start = std::chrono::steady_clock::now();
    const Result<Captured> run = capture(step.command, variables, patience);
    const Captured ended = run ? *run : Captured{run.error().message + '\n', exit_failure};
    const bool passed = ended.status == 0 && !ended.timed_out;
    const bool had_wrong_data = ended.output.find("WRONG DATA") != std::string::npos;
    const std::string outcome =
        fmt::format("{} after {} s",
                    had_wrong_data     ? "WRONG DATA"
                    : passed           ? "passed"
                    : ended.timed_out  ? "TIMED OUT"
                    : step.is_optional ? "did not work"
                                       : "FAILED",
                    (std::chrono::steady_clock::now() - start) / std::chrono::seconds(1));
    fmt::print("{}\n", outcome);
    file << ended.output << std::flush;
    outcomes += fmt::format("{}: {}\n", step.title, outcome);
    if (passed && !step.contender.empty()) figures.read(step.contender, ended.output);
    is_good &= (passed || step.is_optional) && !had_wrong_data;
  }
  file << "\n== Summary\n" << outcomes << '\n' << figures.text() << std::flush;
  fmt::print("\n{}\n", figures.text());
  return is_good ? 0 : exit_failure;
}

int survey(const SurveyOptions& options) {
  Words launcher = options.launcher;
  if (!launcher.empty() && launcher[0] == "--") launcher.erase(launcher.begin());
  if (options.hosts.empty() == launcher.empty() ||
      (!launcher.empty() && launcher[0].starts_with('-'))) {
    return show_error(
        {Status::invalid_argument,
         "give either --hosts or a launcher, as in: weft survey --hosts node1,node2,node3"});
  }
  if (!(options.seconds > 0 && options.seconds <= 60) || options.timeout == 0 ||
      options.timeout > 86'400) {
    return show_error({Status::invalid_argument,
                       "--seconds takes more than 0 and at most 60, and --timeout 1 to 86400"});
  }
  if (launcher.empty())
    launcher = {"mpiexec", "-host", options.hosts, "-n",
                std::to_string(std::ranges::count(options.hosts, ',') + 1)};
  const Result<Mpi> mpi = recognise_mpi(options.mpi, launcher[0]);
  const Result<std::string> program =
      mpi.and_then([](Mpi found) { return find_mpi_program("weft-survey", found); });
  if (!program) return show_error(program.error());
  if (const Result<> free = check_is_new(options.output); !free) return show_error(free.error());
  std::ofstream file(options.output);
  file << "A survey by Weft " << version().text << " under " << name_of(*mpi) << std::endl;
  const int status = file ? run_steps(plan(launcher, *mpi, *program, options.seconds), file,
                                      std::chrono::seconds(options.timeout))
                          : exit_failure;
  if (!file)
    return show_error(
        {Status::system_error,
         fmt::format("cannot write {}; name another file with --output", options.output)});
  fmt::print(
      "{} has it all. It holds host names, addresses and paths, so read it before you send it.\n",
      options.output);
  return status;
}

}  // namespace

Command survey_command() {
  const auto options = std::make_shared<SurveyOptions>();
  return {
      .name = "survey",
      .summary = "Check and time Weft beside UCX across hosts, and write one file",
      .options = {{"--hosts", "One rank runs on each, started by the mpiexec on PATH",
                   &options->hosts, "A,B,..."},
                  {"--mpi", "The launcher's MPI, if it cannot tell", &options->mpi, "NAME",
                   mpi_names()},
                  {"-o,--output", "The file to write (weft-survey.txt)", &options->output, "FILE"},
                  {"--timeout", "The longest that a step may take (600)", &options->timeout,
                   "SECONDS"},
                  {"--seconds", "Time for each figure (0.2)", &options->seconds, "S"}},
      .trailing = &options->launcher,
      .footer =
          "A launcher with no program may stand in place of --hosts:\n  weft survey srun "
          "--mpi=pmix -N 4",
      .run = [options] { return survey(*options); }};
}

}  // namespace weft::tool
