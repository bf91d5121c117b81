// weft-exec CHANGES PROGRAM [ARGUMENT...]
//
// Open MPI starts every rank through this program, on every host: those of the command line, of an
// application file and of MPI_Comm_spawn. It applies `weft run`'s changes to the variables that the
// launcher has given the rank, and becomes the rank.
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "tools/weft/run/rank_changes.hpp"

namespace weft::tool {
namespace {

/// What the launcher's daemon got from a login on this host, such as a site's FI_PROVIDER. Empty
/// if it has the environment of the user's command instead.
Variables login_variables() {
  Variables variables;
  std::ifstream file("/proc/" + std::to_string(::getppid()) + "/environ");
  for (std::string entry; std::getline(file, entry, '\0');) {
    const std::size_t equals = entry.find('=');
    variables[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  if (variables.contains(open_mpi_4_agent) || variables.contains(open_mpi_5_agent)) return {};
  return variables;
}

void apply_changes(const RankChanges& changes) {
  const Variables login = login_variables();
  for (const RankChange& change : changes) {
    const char* present = std::getenv(change.name.c_str());
    const auto at_login = login.find(change.name);
    const bool is_users =
        present != nullptr && (at_login == login.end() || at_login->second != present);
    const std::string value = changed_value(change, present != nullptr ? present : "", is_users);
    ::setenv(change.name.c_str(), value.c_str(), 1);
  }
}

/// Looks where Open MPI does: in the folders of --path, on PATH, and in the working folder.
void become_rank(char** command) {
  const std::string name = command[0];
  if (name.find('/') != std::string::npos) return static_cast<void>(::execvp(command[0], command));
  const Variables variables = inherited_variables();
  const std::string folders =
      value_in(variables, "OMPI_exec_path") + ':' + value_in(variables, "PATH") + ":.";
  for (std::string& path : split_list(folders, ':')) {
    ::execvp(path.append("/").append(name).c_str(), command);
  }
}

}  // namespace
}  // namespace weft::tool

int main(int argc, char** argv) {
  const auto changes = weft::tool::decode_changes(argc > 2 ? argv[1] : "");
  if (!changes) {
    std::fputs("weft: error: weft-exec is only for the `weft run` of its own release\n", stderr);
    return 2;
  }
  weft::tool::apply_changes(*changes);
  weft::tool::become_rank(argv + 2);
  const int cause = errno;
  std::fprintf(stderr, "weft: error: cannot run '%s': %s\n", argv[2], std::strerror(cause));
  return cause == ENOENT ? 127 : 126;
}
