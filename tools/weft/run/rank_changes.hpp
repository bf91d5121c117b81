#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/weft/run/variables.hpp"

namespace weft::tool {

/// What `weft run` does to one variable of each rank.
struct RankChange {
  enum class Kind : char {
    set = 's',      ///< Unless the user has given the rank a value of its own.
    replace = 'r',  ///< In any case.
    prepend = 'p',  ///< To a colon-separated list.
    append = 'a',
  };

  Kind kind = Kind::set;
  std::string name;
  std::string value;
};

using RankChanges = std::vector<RankChange>;

/// One word that shells and launchers leave alone.
std::string encode_changes(const RankChanges& changes);
std::optional<RankChanges> decode_changes(std::string_view word);

/// The value that a variable gets, which now has `present`. `is_users` says that the user gave it.
std::string changed_value(const RankChange& change, const std::string& present, bool is_users);

/// The parameters that name the program through which Open MPI 4 and 5 start each rank.
inline constexpr const char* open_mpi_4_agent = "OMPI_MCA_orte_fork_agent";
inline constexpr const char* open_mpi_5_agent = "PRTE_MCA_odls_base_exec_agent";

}  // namespace weft::tool
