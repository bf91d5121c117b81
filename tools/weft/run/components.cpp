#include "tools/weft/run/components.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <fstream>

#include "tools/weft/run/setup.hpp"

namespace weft::tool {

Result<std::string> find_components(Mpi mpi, const std::string& release) {
  std::string folder = fmt::format("{}/weft/{}", library_folder(), name_of(mpi));
  const auto missing = [](const std::string& cause) {
    return tl::unexpected(
        Error{Status::not_found,
              cause + ". Build Weft for this Open MPI; see installation.md in the manual"});
  };
  std::string fitting;
  if (!(std::ifstream(folder + "/releases") >> fitting)) {
    return missing(fmt::format("there are no Open MPI components in {}", folder));
  }
  if (!release.empty() && ::fnmatch(fitting.c_str(), release.c_str(), 0) != 0) {
    return missing(fmt::format("Weft's components are for Open MPI {}, not {}", fitting, release));
  }
  // Open MPI splits its search path at the one, and a folder from its project at the other.
  if (folder.find_first_of(":@") != std::string::npos) {
    return tl::unexpected(Error{
        Status::invalid_argument,
        fmt::format("Open MPI cannot search {}; move Weft to a path without : or @", folder)});
  }
  return folder;
}

std::string component_path(const std::string& folder, const std::string& present) {
  return merge_lists(folder, present.empty() ? "SYSTEM_DEFAULT:USER_DEFAULT" : present, ':');
}

}  // namespace weft::tool
