#include "plugin/mpi/forming.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string>
#include <vector>

#include "plugin/mpi/host.hpp"
#include "weft/log.hpp"

namespace weft::mpi {
namespace {

/// On top of the probes, for the slowest join and the trips through the tree.
constexpr std::chrono::seconds forming_allowance{60};

struct Card {
  Address address;  ///< Blank if the rank has none.
  std::uint64_t key = 0;
};

template <typename T>
std::vector<T> allgather(MPI_Comm communicator, const T& own) {
  std::vector<T> all(size_of(communicator));
  check(PMPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, communicator));
  return all;
}

/// The objection of the lowest rank that has one, or nothing.
std::string first_objection(MPI_Comm communicator, const std::string& own) {
  const int nobody = size_of(communicator);
  int objector = own.empty() ? nobody : rank_in(communicator);
  check(PMPI_Allreduce(MPI_IN_PLACE, &objector, 1, MPI_INT, MPI_MIN, communicator));
  if (objector == nobody) return {};
  std::array<char, 1024> text{};
  own.copy(text.data(), text.size() - 1);
  check(host_bcast(text.data(), text.size(), MPI_CHAR, objector, communicator));
  return text.data();
}

/// Why the broadcaster cannot reach other nodes, or nothing.
std::string obstacle(const Result<Broadcaster*>& broadcaster) {
  if (!broadcaster) return broadcaster.error().message;
  if (!(*broadcaster)->statistics().port.empty()) return {};
  return "it uses no InfiniBand or RoCE port; see `weft info` and FI_WEFT_LANES, or set "
         "FI_WEFT_BCAST=off";
}

/// Waits for the verdict. Returns why there is no multicast, or nothing.
std::string await_verdict(BroadcastGroup& group) {
  // The lanes may fail to join two ranks that the host MPI joins.
  const auto give_up = std::chrono::steady_clock::now() + process_settings()->bcast_probe_timeout +
                       forming_allowance;
  for (HostProgress host; group.state() == GroupState::forming; host.step()) {
    if (std::chrono::steady_clock::now() > give_up) {
      return "the ranks do not all reach each other through their ports; run `weft doctor` under "
             "mpirun to find the odd one out";
    }
    group.poll({});
  }
  return group.cause();
}

tl::unexpected<Error> refusal(std::string cause, bool report) {
  if (report) fall_back("bcast", fmt::format("broadcasts do without multicast: {}", cause));
  return tl::unexpected(Error{Status::unreachable, std::move(cause)});
}

}  // namespace

std::size_t count_nodes(MPI_Comm communicator) {
  std::vector<std::uint64_t> nodes = allgather(communicator, broadcast_node(*process_settings()));
  std::ranges::sort(nodes);
  return std::unique(nodes.begin(), nodes.end()) - nodes.begin();
}

Result<BroadcastGroup> form_group(Runtime& runtime, MPI_Comm communicator, bool required) {
  const int rank = rank_in(communicator);
  const bool reports = rank == 0 && !required;
  const Result<Broadcaster*> broadcaster = runtime.broadcaster();
  std::string objection = obstacle(broadcaster);
  const std::vector<Card> cards =
      allgather(communicator,
                objection.empty() ? Card{(*broadcaster)->address(), runtime.next_key()} : Card{});

  std::vector<Address> members(cards.size());
  std::ranges::transform(cards, members.begin(), &Card::address);
  if (std::ranges::count(members, Address{}) > 0) {
    if (!objection.empty()) objection = fmt::format("rank {}: {}", rank, objection);
    return refusal(first_objection(communicator, objection), reports);
  }

  auto group = (*broadcaster)
                   ->join({.members = members, .key = cards[0].key, .require_multicast = required});
  objection = first_objection(communicator, group ? await_verdict(*group) : group.error().message);
  if (objection.empty()) return group;
  const bool group_has_reported = group && group->state() == GroupState::tree;
  return refusal(std::move(objection), reports && !group_has_reported);
}

}  // namespace weft::mpi
