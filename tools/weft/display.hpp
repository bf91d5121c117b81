#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/error.hpp"

// How the subcommands show things to people.
namespace weft::tool {

struct Table {
  std::string title;
  std::vector<std::string> headings;
  std::vector<std::vector<std::string>> rows;

  /// Whether every cell of the column is a figure, and so is aligned on the right.
  bool is_numeric(std::size_t column) const;
};

/// In aligned columns, with the title, if any, on top.
std::string to_text(const Table& table);

/// Control characters become '?', so that text from a file cannot steer the terminal.
std::string printable(std::string_view text);

/// Such as "512 B" or "1.5 MiB".
std::string size_text(std::uint64_t bytes);

/// Such as "1 rank" or "8 ranks".
std::string count_text(std::uint64_t count, std::string_view noun);

/// Such as "a, b, c and 5 more".
std::string list_text(const std::vector<std::string>& items, std::size_t most = 8);

/// Refuses an --output that would replace something.
Result<> check_is_new(const std::string& path);

/// Prints the error and returns the exit status that goes with it.
int show_error(const Error& error);

}  // namespace weft::tool
