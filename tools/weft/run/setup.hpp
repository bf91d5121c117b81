#pragma once

#include <string>

#include "tools/weft/run/launch.hpp"
#include "weft/error.hpp"

namespace weft::tool {

/// What the user asked of `weft run` or `weft env`. Empty means the default.
struct Request {
  std::string mpi;
  std::string route;
  Words command;
};

/// The lib/ of the tree that this program runs from.
std::string library_folder();

/// One of the programs that Weft has for each MPI, such as "weft-timer".
Result<std::string> find_mpi_program(const std::string& name, Mpi mpi);

/// Checks the settings and makes the launch use Weft, short of forwarding. Warns on standard
/// error of whatever may keep traffic from Weft.
Result<Launch> set_up(const Request& request);

}  // namespace weft::tool
