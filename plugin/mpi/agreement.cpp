// The ranks form a binomial tree. Each looks up its parent's and its children's keys in the
// launcher's store, and exchanges messages only with those that have the library. Objections climb
// as far as the tree is whole, and the result descends. A missing rank cuts the tree, but every
// piece borders on a missing rank, so all pieces reach the same verdict.
#include "plugin/mpi/agreement.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <numeric>
#include <vector>

#include "plugin/mpi/host.hpp"
#include "weft/log.hpp"

namespace weft::mpi {
namespace {

constexpr int no_rank = INT_MAX;

/// The lowest rank that is known to have each objection, and on the way down the top's policy.
struct Objections {
  int lacks_library = no_rank;
  int hidden_by_profiler = no_rank;
  int switched_off = no_rank;
  TeamPolicy policy;

  void add(const Objections& other) {
    lacks_library = std::min(lacks_library, other.lacks_library);
    hidden_by_profiler = std::min(hidden_by_profiler, other.hidden_by_profiler);
    switched_off = std::min(switched_off, other.switched_off);
  }
};

void send_objections(const Objections& objections, int rank) {
  check(PMPI_Send(&objections, sizeof objections, MPI_BYTE, rank, 0, MPI_COMM_WORLD));
}

// Messages do not overtake each other, so the first from a rank with the library is this one.
Objections receive_objections(int rank) {
  Objections objections;
  check(PMPI_Recv(&objections, sizeof objections, MPI_BYTE, rank, 0, MPI_COMM_WORLD,
                  MPI_STATUS_IGNORE));
  return objections;
}

Objections gather_objections(Objections objections, bool (*has_library)(int)) {
  const int rank = rank_in(MPI_COMM_WORLD);
  const int size = size_of(MPI_COMM_WORLD);
  const auto takes_part = [&](int neighbour) {
    if (has_library(neighbour)) return true;
    objections.add({.lacks_library = neighbour});
    return false;
  };
  std::vector<int> children;
  for (std::int64_t step = 1; (rank & step) == 0 && rank + step < size; step *= 2) {
    const int child = static_cast<int>(rank + step);
    if (takes_part(child)) children.push_back(child);
  }
  const int parent = rank & (rank - 1);
  const bool has_parent = rank != 0 && takes_part(parent);

  for (const int child : children) objections.add(receive_objections(child));
  if (has_parent) {
    send_objections(objections, parent);
    objections = receive_objections(parent);
  }
  for (const int child : children) send_objections(objections, child);
  return objections;
}

std::string describe(const Objections& objections) {
  if (objections.lacks_library != no_rank) {
    return fmt::format(
        "the preload is uneven: rank {} runs without Weft's library. Where a job script or an "
        "application file sets LD_PRELOAD, add to its value in place of replacing it",
        objections.lacks_library);
  }
  if (objections.hidden_by_profiler != no_rank) {
    return fmt::format("a profiler hides collectives from Weft in rank {}; run without it",
                       objections.hidden_by_profiler);
  }
  if (objections.switched_off == no_rank) return {};
  return fmt::format("rank {} has FI_WEFT_BCAST=off; give all ranks one value",
                     objections.switched_off);
}

}  // namespace

Agreement agree_on_preload(const Handover& handover) {
  const auto policy = TeamPolicy::from(process_settings().value_or(Settings{}));
  if (size_of(MPI_COMM_WORLD) == 1)
    return {.preload_is_even = true, .may_broadcast = true, .policy = policy};
  if (handover.keys == Keys::one_host) return {};
  if (handover.keys == Keys::unavailable) {
    return {.obstacle =
                "Weft cannot tell whether all ranks have its preloaded library, since MPI_Init "
                "exchanged no keys through PMIx or PMI-1; see preload.md in the manual",
            .policy = policy};
  }

  Objections own{.policy = policy};
  if (broadcast_is_off()) {
    own.switched_off = rank_in(MPI_COMM_WORLD);
  } else if (handover.hiding_profiler != nullptr) {
    own.hidden_by_profiler = rank_in(MPI_COMM_WORLD);
    // Said now, since no broadcast may ever arrive.
    fall_back("bcast",
              fmt::format("broadcasts do without multicast: the profiler {} hides "
                          "collectives from Weft; it must call their PMPI functions by name, not "
                          "through dlsym",
                          handover.hiding_profiler));
  }
  const Objections all = gather_objections(own, handover.has_library);
  const std::string obstacle = describe(all);
  return {all.lacks_library == no_rank, obstacle.empty(), obstacle,
          obstacle.empty() ? all.policy : policy};
}

std::vector<int> world_ranks_of(MPI_Comm communicator) {
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  std::vector<int> ranks(size_of(communicator));
  std::iota(ranks.begin(), ranks.end(), 0);
  if (communicator == MPI_COMM_WORLD) return ranks;
  std::vector<int> world_ranks(ranks.size());
  check(PMPI_Comm_group(communicator, &members));
  check(PMPI_Comm_group(MPI_COMM_WORLD, &world));
  check(PMPI_Group_translate_ranks(members, static_cast<int>(ranks.size()), ranks.data(), world,
                                   world_ranks.data()));
  for (MPI_Group* group : {&members, &world}) PMPI_Group_free(group);
  return world_ranks;
}

bool lies_within_world(MPI_Comm communicator) {
  return std::ranges::count(world_ranks_of(communicator), MPI_UNDEFINED) == 0;
}

}  // namespace weft::mpi
