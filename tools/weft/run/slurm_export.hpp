#pragma once

#include <string>

#include "tools/weft/run/variables.hpp"

// The list of srun's --export: NAME, NAME=VALUE, ALL and NONE, separated by commas.
namespace weft::tool {

/// The variables to which the list gives a value.
Variables exported_values(std::string_view list);

/// A list that also passes these variables, with the values that srun's environment has.
std::string widened_export(std::string_view list, const Variables& variables);

}  // namespace weft::tool
