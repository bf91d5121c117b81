#include "tools/weft/run/launch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace weft::tool {
namespace {

constexpr std::string_view parameter_prefix = "OMPI_MCA_";
constexpr const char* open_mpi_list = "OMPI_MCA_mca_base_env_list";

// Launchers take one dash or two, and some a value after an equals sign.
std::string_view option_name(std::string_view word) {
  const std::size_t start = word.find_first_not_of('-');
  if (start == 0 || start == std::string_view::npos) return {};
  word.remove_prefix(start);
  return word.substr(0, word.find('='));
}

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

bool is_preload(std::string_view name) { return name == "LD_PRELOAD"; }

}  // namespace

Launch::Launch(Mpi mpi, Words command, Variables environment)
    : mpi_(mpi), command_(std::move(command)), inherited_(std::move(environment)) {
  if (command_.empty() || is_srun(command_[0])) return;
  for (std::size_t index = 1; index + 1 < command_.size(); ++index) read_option(index);
}

void Launch::read_option(std::size_t index) {
  const std::string_view option = option_name(command_[index]);
  if (mpi_ == Mpi::mpich) {
    if (is_one_of(option, {"env", "genv"})) read_assignment(index + 1, true);
  } else if (option == "x") {
    read_assignment(index + 1, false);
  } else if (is_one_of(option, {"mca", "gmca", "omca"}) && index + 2 < command_.size()) {
    assignments_.push_back({std::string(parameter_prefix) + command_[index + 1], index + 2, 0});
  }
}

void Launch::read_assignment(std::size_t index, bool value_may_follow) {
  const std::string& word = command_[index];
  const std::size_t equals = word.find('=');
  if (equals != std::string::npos) {
    assignments_.push_back({word.substr(0, equals), index, equals + 1});
  } else if (value_may_follow && index + 1 < command_.size()) {
    assignments_.push_back({word, index + 1, 0});
  } else if (is_preload(word)) {
    // The launcher would take it from its own environment, which lacks the broadcast library.
    assignments_.push_back({word, index, word.size() + 1});
    command_[index] += "=" + value_in(inherited_, word);
  }
}

Variables Launch::given() const {
  Variables variables;
  for (const Assignment& assignment : assignments_) {
    variables[assignment.name] = command_[assignment.word].substr(assignment.offset);
  }
  return variables;
}

std::string Launch::value_of(const std::string& name) const {
  Variables variables = given();
  variables.merge(environment());
  return value_in(variables, name);
}

bool Launch::may_span_hosts() const {
  const auto names_hosts = [](const std::string& word) {
    return is_one_of(option_name(word),
                     {"H", "host", "hosts", "hostfile", "default-hostfile", "machinefile",
                      "rankfile", "rf", "f", "app", "configfile"});
  };
  const auto tells_of_hosts = [](const auto& variable) {
    return variable.first.ends_with("_hostfile") ||
           is_one_of(variable.first, {"SLURM_JOB_ID", "PBS_NODEFILE", "LSB_JOBID", "PE_HOSTFILE",
                                      "FLUX_URI", "HYDRA_HOST_FILE"});
  };
  return is_srun(command_.at(0)) || std::any_of(command_.begin(), command_.end(), names_hosts) ||
         std::any_of(inherited_.begin(), inherited_.end(), tells_of_hosts);
}

void Launch::set(const std::string& name, const std::string& value) {
  if (!given().contains(name)) added_[name] = value;
}

void Launch::replace(const std::string& name, const std::string& value) {
  added_[name] = value;
  for (const Assignment& assignment : assignments_) {
    if (assignment.name != name) continue;
    command_[assignment.word].replace(assignment.offset, std::string::npos, value);
  }
}

void Launch::prepend(const std::string& name, const std::string& item) { extend(name, item, ""); }

void Launch::append(const std::string& name, const std::string& item) { extend(name, "", item); }

// A list on the command line would hide the inherited one, such as the software HCA's LD_PRELOAD.
void Launch::extend(const std::string& name, const std::string& front, const std::string& back) {
  const std::string inherited = value_in(inherited_, name);
  const std::string middle = merge_lists(inherited, value_in(given(), name), ':');
  replace(name, merge_lists(merge_lists(front, middle, ':'), back, ':'));
}

Variables Launch::environment() const {
  Variables variables = added_;
  const bool by_options = !command_.empty() && !is_srun(command_[0]);
  if (by_options) variables.erase("LD_PRELOAD");  // The launcher itself has no use for it.
  variables.insert(inherited_.begin(), inherited_.end());
  return variables;
}

// Open MPI forwards its own parameters unasked.
Variables Launch::to_forward() const {
  Variables variables = added_;
  for (const auto& variable : inherited_) {
    if (variable.first.starts_with("FI_WEFT_")) variables.insert(variable);
  }
  const Variables own = given();
  std::erase_if(variables, [&](const auto& variable) {
    const bool is_parameter = variable.first.starts_with(parameter_prefix);
    const bool by_slurm = !command_.empty() && is_srun(command_[0]);
    return (is_parameter && !by_slurm) ||
           (own.contains(variable.first) && !added_.contains(variable.first));
  });
  return variables;
}

void Launch::forward() {
  if (!command_.empty() && is_srun(command_[0])) {
    forward_by_slurm();
  } else if (mpi_ != Mpi::mpich) {
    forward_by_open_mpi();
  } else if (!command_.empty()) {
    forward_by_hydra();
  }
  assignments_.clear();
}

void Launch::forward_by_open_mpi() {
  // Open MPI 4 refuses -x beside this list.
  std::string list = value_of(open_mpi_list);
  if (command_.empty() || !list.empty()) {
    const std::string chosen = value_of(std::string(open_mpi_list) + "_delimiter");
    const char delimiter = chosen.empty() ? ';' : chosen[0];
    for (const auto& [name, value] : to_forward()) {
      list =
          merge_lists(list, is_preload(name) ? fmt::format("{}={}", name, value) : name, delimiter);
    }
    replace(open_mpi_list, list);
    return;
  }

  Words options;
  for (const auto& [name, value] : to_forward()) {
    options.insert(options.end(), {"-x", fmt::format("{}={}", name, value)});
  }
  // Each program of `a : b` has its own -x options.
  Words command;
  for (const std::string& word : command_) {
    command.push_back(word);
    if (command.size() == 1 || word == ":") {
      command.insert(command.end(), options.begin(), options.end());
    }
  }
  command_ = std::move(command);
}

// Named one by one, they also pass -genvnone and -genvlist.
void Launch::forward_by_hydra() {
  Words options;
  for (const auto& [name, value] : to_forward())
    options.insert(options.end(), {"-genv", name, value});
  command_.insert(command_.begin() + 1, options.begin(), options.end());
}

// srun passes everything, unless --export or its variable narrows that down.
void Launch::forward_by_slurm() {
  std::string names;
  for (const auto& variable : to_forward()) names = merge_lists(names, variable.first, ',');
  const auto widen = [&](const std::string& list) {
    if (list.starts_with("ALL")) return list;
    return list == "NONE" ? names : fmt::format("{},{}", list, names);
  };
  constexpr std::string_view joined = "--export=";
  for (std::size_t index = 1; index + 1 < command_.size(); ++index) {
    std::string& word = command_[index];
    if (word == "--export") command_[index + 1] = widen(command_[index + 1]);
    if (word.starts_with(joined)) word = std::string(joined) + widen(word.substr(joined.size()));
  }
  for (const char* name : {"SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"}) {
    if (inherited_.contains(name)) added_[name] = widen(inherited_.at(name));
  }
}

}  // namespace weft::tool
