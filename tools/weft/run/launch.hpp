#pragma once

#include <string>
#include <vector>

#include "tools/weft/run/runtime.hpp"
#include "tools/weft/run/variables.hpp"

namespace weft::tool {

/// A launcher's command line and environment, and its ways of handing variables to the ranks.
///
/// Nobody knows where a launcher's options end without knowing them all, so the program's own
/// arguments are read too. That is harmless, since only Weft's and the MPI's names are looked up.
class Launch {
 public:
  /// An empty command stands for one that the user will type in the same environment.
  Launch(Mpi mpi, Words command, Variables environment);

  /// What the command line sets: by -x, -env and -genv, and by --mca as OMPI_MCA_<name>.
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
  void forward();

  const Words& command() const { return command_; }
  const Variables& added() const { return added_; }

  /// The launcher's whole environment.
  Variables environment() const;

 private:
  /// Where the command line gives a variable: its value is the word's end, from `offset`.
  struct Assignment {
    std::string name;
    std::size_t word = 0;
    std::size_t offset = 0;
  };

  void read_option(std::size_t index);
  void read_assignment(std::size_t index, bool value_may_follow);
  void extend(const std::string& name, const std::string& front, const std::string& back);
  Variables to_forward() const;
  void forward_by_open_mpi();
  void forward_by_hydra();
  void forward_by_slurm();

  Mpi mpi_;
  Words command_;
  Variables inherited_;
  Variables added_;
  std::vector<Assignment> assignments_;
};

}  // namespace weft::tool
