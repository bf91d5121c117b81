#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tool {

/// Environment variables by name.
using Variables = std::map<std::string, std::string, std::less<>>;

using Words = std::vector<std::string>;

Variables inherited_variables();

/// The value of `name`; empty if there is none.
std::string value_in(const Variables& variables, std::string_view name);

/// The items of a list, without empty ones.
Words split_list(std::string_view list, char separator);

/// `front` and then `back`, both lists with that separator, without repeats.
std::string merge_lists(std::string_view front, std::string_view back, char separator);

}  // namespace weft::tool
