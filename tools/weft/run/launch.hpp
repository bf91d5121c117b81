#pragma once

#include <string>
#include <vector>

#include "tools/weft/run/launcher_options.hpp"
#include "tools/weft/run/rank_changes.hpp"
#include "tools/weft/run/runtime.hpp"
#include "tools/weft/run/variables.hpp"

namespace weft::tool {

/// A launcher's command line and environment, and its ways of handing variables to the ranks.
///
/// | Launcher | The variables travel                                                |
/// |----------|---------------------------------------------------------------------|
/// | Open MPI | in a parameter, to the agent that starts each rank; see agent.cpp   |
/// | Hydra    | by -genv                                                            |
/// | srun     | in the environment, with their names added to any --export          |
/// | other    | in the environment, which also has Open MPI's parameter             |
///
/// The arguments of the programs that are launched are neither read nor changed.
class Launch {
 public:
  /// An empty command stands for one that the user will type in the same environment.
  Launch(Mpi mpi, Words command, Variables environment);

  /// What the command line sets: by -x, -env, -genv and --export, and by --mca as OMPI_MCA_<name>.
  Variables given() const;

  /// What the ranks would see as `name`: the command line's value, else the environment's.
  std::string value_of(const std::string& name) const;

  /// Whether the command line or a batch system may place ranks on other hosts.
  bool may_span_hosts() const;

  /// Gives the ranks a variable, unless the command line gives them its own.
  void set(const std::string& name, const std::string& value);

  /// Replaces a variable, also where the command line gives it.
  void replace(const std::string& name, const std::string& value);

  /// Adds to a colon-separated list, wherever that is given.
  void prepend(const std::string& name, const std::string& item);
  void append(const std::string& name, const std::string& item);

  /// Tells the launcher to carry what was set to other hosts. Call it once, last.
  Result<> forward();

  Mpi mpi() const { return mpi_; }
  const Words& command() const { return command_; }
  const Variables& added() const { return added_; }

  /// The launcher's whole environment.
  Variables environment() const;

 private:
  struct Assignment {
    std::string name;
    Place value;
  };

  std::string text_at(Place place) const { return command_[place.word].substr(place.offset); }
  void rewrite(Place place, const std::string& text);
  void read_option(const LauncherOption& option);
  void extend(const std::string& name, const std::string& front, const std::string& back);
  Variables to_forward() const;
  Result<> forward_by_agent();
  void forward_by_list();
  void forward_by_hydra();
  void forward_by_slurm();

  Mpi mpi_;
  Words command_;
  LauncherKind kind_;
  Variables inherited_;
  Variables added_;
  RankChanges list_changes_;
  std::vector<Assignment> assignments_;
  std::vector<Place> exports_;
  bool names_hosts_ = false;
};

}  // namespace weft::tool
