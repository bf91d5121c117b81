#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace weft::tool {

/// Where a parsed value goes. A `bool` makes the option a flag; a vector makes it repeatable.
using OptionTarget = std::variant<bool*, std::string*, std::uint64_t*, double*,
                                  std::optional<std::uint64_t>*, std::vector<std::string>*>;

struct Option {
  std::string name;  ///< "--nodes" or "-n,--nodes"; without dashes, a positional argument.
  std::string help;
  OptionTarget target;
  std::string value_name = {};            ///< Shown in the help, such as "FILE".
  std::vector<std::string> choices = {};  ///< The only valid values, if any are listed.
  bool is_size = false;                   ///< Accepts units, as in 64k or 8MiB.
  bool required = false;
};

/// One subcommand of `weft`. `run` owns what the options point to, and returns the exit status.
struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  /// If set, receives the first word that is no option and everything after it, untouched.
  std::vector<std::string>* trailing = nullptr;
  std::string footer = {};
  std::function<int()> run;
};

inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

/// Parses the command line and runs the command that it names.
int dispatch(const std::vector<Command>& commands, int argc, char** argv);

}  // namespace weft::tool
