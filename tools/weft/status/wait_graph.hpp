#pragma once

#include "tools/weft/status/snapshot.hpp"

namespace weft::tool::status {

/// For whom each waiting rank waits.
///
/// MPI does not tell whether a rank needs all of its pending operations or only one. So a rank is
/// deadlocked only if every rank that it may be waiting for is.
class WaitGraph {
 public:
  struct Wait {
    Ranks on;                     ///< It may hold any_rank and unknown_rank.
    std::string collective = {};  ///< Such as "MPI_Barrier on MPI_COMM_WORLD".
  };

  explicit WaitGraph(const Snapshot& snapshot);

  const std::map<Rank, Wait>& waits() const { return waits_; }
  /// Ranks that can never go on, in the order in which each waits for the next. The last waits for
  /// the first, or is in MPI_Finalize. Empty if there are none.
  std::vector<Rank> deadlock() const;
  /// Those that wait for `rank`, also by way of others.
  Ranks behind(Rank rank) const;

 private:
  Wait wait_of(Rank rank, const Process& process) const;
  Ranks deadlocked() const;

  const Snapshot& snapshot_;
  std::map<Rank, Wait> waits_;
  std::map<Rank, std::vector<Rank>> waiters_;
};

}  // namespace weft::tool::status
