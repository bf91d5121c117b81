#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/error.hpp"

namespace weft::config {

/// One NAME=value, as typed.
struct Assignment {
  std::string name;
  std::string value;
  std::string origin;    ///< "file:line", or empty for the environment.
  bool runs_on = false;  ///< The value is not quoted, and seems to hold a further command.
};

/// A value without the blanks and quotes around it.
std::string_view unquote(std::string_view value);

/// Splits a settings file's bytes into assignments. `path` only labels them.
Result<std::vector<Assignment>> parse_settings_file(std::string_view bytes, std::string_view path);

/// The bytes of a settings file, which may be a pipe. Refuses more than 1 MiB.
Result<std::string> read_settings_file(const std::string& path);

}  // namespace weft::config
