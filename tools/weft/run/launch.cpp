#include "tools/weft/run/launch.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "tools/weft/run/setup.hpp"
#include "tools/weft/run/slurm_export.hpp"

namespace weft::tool {
namespace {

/// What srun takes for --export, the stronger last.
constexpr std::array export_variables = {"SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

LauncherKind kind_of(Mpi mpi, const Words& command) {
  if (command.empty()) return LauncherKind::other;
  if (is_srun(command[0])) return LauncherKind::srun;
  if (!is_mpi_launcher(command[0])) return LauncherKind::other;
  return mpi == Mpi::mpich ? LauncherKind::hydra : LauncherKind::open_mpi;
}

}  // namespace

Launch::Launch(Mpi mpi, Words command, Variables environment)
    : mpi_(mpi),
      command_(std::move(command)),
      kind_(kind_of(mpi, command_)),
      inherited_(std::move(environment)) {
  for (const LauncherOption& option : launcher_options(kind_, command_)) read_option(option);
}

void Launch::read_option(const LauncherOption& option) {
  if (option.values.empty()) return;
  const std::string& name = option.name;
  const Place first = option.values.front();
  const std::string text = text_at(first);
  if (kind_ == LauncherKind::srun) {
    if (name == "export") exports_.push_back(first);
  } else if (option.values.size() == 2) {
    const Place second = option.values.back();
    if (is_one_of(name, {"env", "genv"})) assignments_.push_back({text, second});
    if (name == "prtemca") assignments_.push_back({"PRTE_MCA_" + text, second});
    if (is_one_of(name, {"mca", "gmca", "omca", "gomca"})) {
      assignments_.push_back({"OMPI_MCA_" + text, second});
    }
    names_hosts_ = names_hosts_ || text.ends_with("_hostfile");
  } else if (is_one_of(name, {"x", "env", "genv"})) {
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) return;
    assignments_.push_back({text.substr(0, equals), {first.word, first.offset + equals + 1}});
  } else if (is_one_of(name, {"H", "host", "hosts", "hostlist", "hostfile", "default-hostfile",
                              "machinefile", "rankfile", "rf", "f", "app", "configfile"})) {
    names_hosts_ = true;
  }
}

void Launch::rewrite(Place place, const std::string& text) {
  command_[place.word].replace(place.offset, std::string::npos, text);
}

Variables Launch::given() const {
  Variables variables;
  if (kind_ == LauncherKind::srun) {
    for (const char* name : export_variables) {
      if (inherited_.contains(name)) variables = exported_values(inherited_.at(name));
    }
    if (!exports_.empty()) variables = exported_values(text_at(exports_.back()));
  }
  for (const Assignment& assignment : assignments_) {
    variables[assignment.name] = text_at(assignment.value);
  }
  return variables;
}

std::string Launch::value_of(const std::string& name) const {
  Variables variables = given();
  variables.merge(environment());
  return value_in(variables, name);
}

bool Launch::may_span_hosts() const {
  const auto tells_of_hosts = [](const auto& variable) {
    return variable.first.ends_with("_hostfile") ||
           is_one_of(variable.first, {"SLURM_JOB_ID", "PBS_NODEFILE", "LSB_JOBID", "PE_HOSTFILE",
                                      "FLUX_URI", "HYDRA_HOST_FILE"});
  };
  return kind_ == LauncherKind::srun || kind_ == LauncherKind::other || names_hosts_ ||
         std::any_of(inherited_.begin(), inherited_.end(), tells_of_hosts);
}

void Launch::set(const std::string& name, const std::string& value) {
  if (!given().contains(name)) added_[name] = value;
}

void Launch::replace(const std::string& name, const std::string& value) { added_[name] = value; }

void Launch::prepend(const std::string& name, const std::string& item) { extend(name, item, ""); }

void Launch::append(const std::string& name, const std::string& item) { extend(name, "", item); }

// A list on the command line would hide the inherited one, such as the software HCA's LD_PRELOAD.
void Launch::extend(const std::string& name, const std::string& front, const std::string& back) {
  const std::string start = merge_lists(front, value_in(inherited_, name), ':');
  added_[name] = merge_lists(merge_lists(start, value_in(given(), name), ':'), back, ':');
  list_changes_.push_back({RankChange::Kind::prepend, name, start});
  list_changes_.push_back({RankChange::Kind::append, name, back});
}

Variables Launch::environment() const {
  Variables variables = added_;
  if (kind_ == LauncherKind::open_mpi || kind_ == LauncherKind::hydra) {
    variables.erase("LD_PRELOAD");  // The launcher itself has no use for it.
  }
  variables.insert(inherited_.begin(), inherited_.end());
  return variables;
}

Variables Launch::to_forward() const {
  Variables variables = added_;
  const Variables own = given();
  for (const auto& variable : inherited_) {
    const bool is_ours =
        variable.first.starts_with("FI_WEFT_") || variable.first == mpich_no_local_variable;
    if (is_ours && !own.contains(variable.first)) variables.insert(variable);
  }
  return variables;
}

Result<> Launch::forward() {
  if (command_.empty()) {
    if (mpi_ != Mpi::mpich) forward_by_list();
    return {};
  }
  if (kind_ == LauncherKind::hydra) forward_by_hydra();
  if (kind_ == LauncherKind::srun || kind_ == LauncherKind::other) forward_by_slurm();
  return mpi_ == Mpi::mpich || kind_ == LauncherKind::srun ? Result<>() : forward_by_agent();
}

// Of -x, mca_base_env_list and --tune, none reaches every rank in both versions, and each clashes
// with the user's own use of it or of another.
Result<> Launch::forward_by_agent() {
  const std::string folder = library_folder() + "/weft";
  std::string agent = folder + "/weft-exec";
  if (::access(agent.c_str(), X_OK) != 0) {
    return tl::unexpected(Error{Status::not_found,
                                fmt::format("there is no {}; build or install Weft again", agent)});
  }

  const Variables own = given();
  RankChanges changes = list_changes_;
  for (const auto& [name, value] : to_forward()) {
    const bool is_list = std::ranges::count(list_changes_, name, &RankChange::name) != 0;
    if (is_list || name.ends_with("_EXPORT_ENV")) continue;
    changes.push_back(
        {own.contains(name) ? RankChange::Kind::replace : RankChange::Kind::set, name, value});
  }

  if (folder.find(' ') != std::string::npos) {  // Open MPI splits the parameter at spaces.
    agent = "weft-exec";
    added_["PATH"] = merge_lists(value_in(inherited_, "PATH"), folder, ':');
  }
  const std::string parameter = mpi_ == Mpi::openmpi4 ? open_mpi_4_agent : open_mpi_5_agent;
  const std::string users_agent = value_of(parameter);
  added_[parameter] = fmt::format("{} {}{}{}", agent, encode_changes(changes),
                                  users_agent.empty() ? "" : " ", users_agent);
  for (const Assignment& assignment : assignments_) {
    if (assignment.name == parameter) rewrite(assignment.value, added_[parameter]);
  }
  return {};
}

// By name, since the user may yet change the values. Open MPI forwards its own parameters unasked.
void Launch::forward_by_list() {
  const std::string variable = "OMPI_MCA_mca_base_env_list";
  // Version 5 ignores the choice of a delimiter.
  const std::string chosen = mpi_ == Mpi::openmpi4 ? value_of(variable + "_delimiter") : "";
  std::string list = value_of(variable);
  for (const auto& forwarded : to_forward()) {
    if (forwarded.first.starts_with("OMPI_MCA_")) continue;
    list = merge_lists(list, forwarded.first, chosen.empty() ? ';' : chosen[0]);
  }
  added_[variable] = list;
}

// Named one by one, they also pass -genvnone and -genvlist.
void Launch::forward_by_hydra() {
  for (const Assignment& assignment : assignments_) {
    if (added_.contains(assignment.name)) rewrite(assignment.value, added_[assignment.name]);
  }
  Words options;
  for (const auto& [name, value] : to_forward()) {
    options.insert(options.end(), {"-genv", name, value});
  }
  assignments_.clear();
  command_.insert(command_.begin() + 1, options.begin(), options.end());
}

// srun passes everything, unless --export or its variable narrows that down. After ALL, some
// releases let the environment win over the list, so the two are made to agree.
void Launch::forward_by_slurm() {
  for (const auto& [name, value] : given()) {
    const bool is_ours =
        name.starts_with("FI_") || name.starts_with("OMPI_MCA_") || name.starts_with("MPIR_CVAR_");
    if (is_ours && inherited_.contains(name) && exports_.size() < 2) added_.emplace(name, value);
  }
  const Variables variables = to_forward();
  for (const Place place : exports_) rewrite(place, widened_export(text_at(place), variables));
  for (const char* name : export_variables) {
    if (inherited_.contains(name)) added_[name] = widened_export(inherited_.at(name), variables);
  }
}

}  // namespace weft::tool
