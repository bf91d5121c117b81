#include "core/bcast/group.hpp"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "core/base/error.hpp"
#include "core/base/identity.hpp"
#include "core/lane/address.hpp"

namespace weft {
namespace bcast {
namespace {

template <typename T>
std::uint64_t hash_of(std::span<const T> values) {
  return stable_hash(as_text(std::as_bytes(values)));
}

}  // namespace

Result<Roster> Roster::make(const GroupOptions& options, const Address& own) {
  const auto self = std::ranges::find(options.members, own);
  if (self == options.members.end() || options.members.size() > std::numeric_limits<Rank>::max()) {
    return fail(Status::invalid_argument,
                "the list of a broadcast group's members must hold this Broadcaster's address");
  }
  std::vector<std::uint64_t> nodes;
  std::unordered_set<std::uint64_t> endpoints;
  for (const Address& address : options.members) {
    const auto decoded = lane::decode(address);
    if (!decoded) {
      return fail(decoded.error().status, "member {}: {}", nodes.size(), decoded.error().message);
    }
    if (!endpoints.insert(decoded->endpoint).second) {
      return fail(Status::invalid_argument, "member {} is in the list twice", nodes.size());
    }
    nodes.push_back(decoded->node);
  }

  const auto tree = std::make_shared<const Tree>(nodes, options.labels);
  // The addresses hold their cookies, so no other job makes the same id.
  const std::array identity = {hash_of(options.members), options.key};
  Roster roster{.id = hash_of<std::uint64_t>(identity),
                .position = Position(tree, static_cast<Rank>(self - options.members.begin()))};
  for (Rank member = 0; member < tree->size(); ++member) {
    if (tree->is_leader(member)) roster.leaders += hash_of(options.members.subspan(member, 1));
  }
  for (const Neighbour& neighbour : roster.position.neighbours()) {
    roster.neighbours.push_back(*lane::decode(options.members[neighbour.rank]));
  }
  return roster;
}

}  // namespace bcast

bool BroadcastGroup::Impl::note_failures() {
  if (member.state() == GroupState::failed) return false;
  for (bcast::Edge edge = 0; edge < member.position().edge_count(); ++edge) {
    const std::string* cause = links_.failure(neighbours_[edge].endpoint);
    if (cause != nullptr) member.neighbour_failed(edge, *cause);
  }
  return member.state() == GroupState::failed;
}

}  // namespace weft
