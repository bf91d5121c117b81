#include "tools/weft/run/variables.hpp"

#include <unistd.h>

#include <algorithm>

namespace weft::tool {

Variables inherited_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return variables;
}

std::string value_in(const Variables& variables, std::string_view name) {
  const auto found = variables.find(name);
  return found == variables.end() ? std::string() : found->second;
}

Words split_list(std::string_view list, char separator) {
  Words items;
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(separator));
    list.remove_prefix(std::min(item.size() + 1, list.size()));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

std::string merge_lists(std::string_view front, std::string_view back, char separator) {
  Words seen;
  std::string merged;
  for (const std::string_view list : {front, back}) {
    for (const std::string& item : split_list(list, separator)) {
      if (std::find(seen.begin(), seen.end(), item) != seen.end()) continue;
      if (!seen.empty()) merged += separator;
      merged += item;
      seen.push_back(item);
    }
  }
  return merged;
}

}  // namespace weft::tool
