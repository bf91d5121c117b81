#include "tools/weft/run/slurm_export.hpp"

#include <strings.h>

#include <algorithm>

namespace weft::tool {
namespace {

bool is_keyword(const std::string& item, const char* keyword) {
  return ::strcasecmp(item.c_str(), keyword) == 0;
}

/// The items that Slurm reads: it stops at NONE. Quotes keep a comma, and stay in the value.
Words export_items(std::string_view list) {
  Words items(1);
  char quote = '\0';
  for (const char letter : list) {
    if (letter == ',' && quote == '\0') {
      items.emplace_back();
      continue;
    }
    if (letter == quote) {
      quote = '\0';
    } else if (quote == '\0' && (letter == '"' || letter == '\'')) {
      quote = letter;
    }
    items.back() += letter;
  }
  std::erase(items, "");
  const auto ends_list = [](const std::string& item) {
    return is_keyword(item, "NONE") || is_keyword(item, "NIL");
  };
  items.erase(std::ranges::find_if(items, ends_list), items.end());
  return items;
}

}  // namespace

Variables exported_values(std::string_view list) {
  Variables values;
  for (const std::string& item : export_items(list)) {
    const std::size_t equals = item.find('=');
    if (equals != std::string::npos) values[item.substr(0, equals)] = item.substr(equals + 1);
  }
  return values;
}

std::string widened_export(std::string_view list, const Variables& variables) {
  Words items = export_items(list);
  std::erase_if(items, [&](const std::string& item) {
    return variables.contains(item.substr(0, item.find('=')));
  });
  if (std::ranges::none_of(items,
                           [](const std::string& item) { return is_keyword(item, "ALL"); })) {
    for (const auto& variable : variables) items.push_back(variable.first);
  }
  std::string widened;
  for (const std::string& item : items) widened += (widened.empty() ? "" : ",") + item;
  return widened;
}

}  // namespace weft::tool
