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

std::string merge_lists(std::string_view front, std::string_view back, char separator) {
  std::vector<std::string_view> seen;
  std::string merged;
  for (std::string_view rest : {front, back}) {
    while (!rest.empty()) {
      const std::string_view item = rest.substr(0, rest.find(separator));
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
      if (item.empty() || std::find(seen.begin(), seen.end(), item) != seen.end()) continue;
      if (!seen.empty()) merged += separator;
      merged += item;
      seen.push_back(item);
    }
  }
  return merged;
}

}  // namespace weft::tool
