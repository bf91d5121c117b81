#include "tools/weft/display.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "tools/weft/command.hpp"

namespace weft::tool {

bool Table::is_numeric(std::size_t column) const {
  return std::all_of(rows.begin(), rows.end(), [&](const std::vector<std::string>& row) {
    return row[column] == "-" || (row[column].find_first_of("0123456789") == 0 &&
                                  row[column].find(':') == std::string::npos);
  });
}

std::string to_text(const Table& table) {
  std::vector<std::string> lines(table.rows.size() + 1);
  for (std::size_t column = 0; column < table.headings.size(); ++column) {
    std::vector<std::string> cells = {table.headings[column]};
    for (const auto& row : table.rows) cells.push_back(printable(row[column]));
    std::size_t width = 0;
    for (const std::string& cell : cells) width = std::max(width, cell.size());
    const bool right = table.is_numeric(column);
    for (std::size_t line = 0; line < lines.size(); ++line) {
      const std::string padding(width - cells[line].size(), ' ');
      lines[line] += (right ? padding + cells[line] : cells[line] + padding) + "  ";
    }
  }
  std::string text = table.title.empty() ? "" : table.title + '\n';
  for (const std::string& line : lines)
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  return text;
}

std::string printable(std::string_view text) {
  std::string shown(text);
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char code) { return code < 0x20 || code == 0x7f; },
      '?');
  return shown;
}

std::string size_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double scaled = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; scaled >= 1023.95; ++unit) scaled /= 1024;
  return fmt::format("{:.1f} {}", scaled, units[unit]);
}

std::string count_text(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

std::string list_text(const std::vector<std::string>& items, std::size_t most) {
  std::string text;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) {
    text += (i == 0 ? "" : ", ") + items[i];
  }
  return items.size() > most ? fmt::format("{} and {} more", text, items.size() - most) : text;
}

Result<> check_is_new(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0) return {};
  return tl::unexpected(Error{
      Status::in_use, fmt::format("{} exists; move it, or name another file with --output", path)});
}

int show_error(const Error& error) {
  fmt::print(stderr, "weft: error: {}\n", error.message);
  return error.status == Status::invalid_argument ? exit_usage : exit_failure;
}

}  // namespace weft::tool
