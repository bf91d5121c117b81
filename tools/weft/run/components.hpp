#pragma once

#include <string>

#include "tools/weft/run/runtime.hpp"
#include "weft/error.hpp"

namespace weft::tool {

/// The parameter that tells Open MPI where its components are.
inline constexpr const char* component_path_variable = "OMPI_MCA_opal_mca_base_component_path";

/// The folder of Weft's components for this Open MPI, or why there are none that fit. An empty
/// `release` is taken to fit: the components check it again when they are loaded.
Result<std::string> find_components(Mpi mpi, const std::string& release);

/// `folder`, and then where Open MPI would look anyway. `present` is the parameter's value so far.
std::string component_path(const std::string& folder, const std::string& present);

}  // namespace weft::tool
