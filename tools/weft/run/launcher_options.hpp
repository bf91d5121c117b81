#pragma once

#include <string>
#include <vector>

#include "tools/weft/run/variables.hpp"

namespace weft::tool {

/// Whose command line it is. That of any `other` program, such as a job script, is not read.
enum class LauncherKind { open_mpi, hydra, srun, other };

/// Where a value is: it is the end of a word.
struct Place {
  std::size_t word = 0;
  std::size_t offset = 0;
};

struct LauncherOption {
  std::string name;  ///< Without dashes.
  std::vector<Place> values;
};

/// The launcher's own options, without the arguments of the programs that it starts.
///
/// An unknown option is taken to have no value. If it has one, that passes for the program, and
/// the options after it are missed; but an argument of the program is never taken for an option.
std::vector<LauncherOption> launcher_options(LauncherKind kind, const Words& command);

}  // namespace weft::tool
