#include "core/coll/layout.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

namespace weft::coll {

Layout::Layout(std::span<const Place> places) : order_(places.size()), nodes_(places.size()) {
  std::map<std::uint64_t, Rank> leaders;
  std::map<std::pair<Rank, std::uint64_t>, Rank> heads;
  std::vector<std::tuple<Rank, Rank, Rank>> keys;
  for (Rank member = 0; member < places.size(); ++member) {
    const auto [node, domain] = places[member];
    const Rank leader = node == 0 ? member : leaders.try_emplace(node, member).first->second;
    keys.emplace_back(leader, heads.try_emplace({leader, domain}, member).first->second, member);
  }
  std::ranges::sort(keys);
  for (std::uint32_t position = 0; position < keys.size(); ++position) {
    const auto [leader, head, member] = keys[position];
    if (member == leader) starts_.push_back(position);
    order_[position] = member;
    begins_domain_.push_back(member == head);
    nodes_[member] = static_cast<std::uint32_t>(starts_.size() - 1);
    most_on_a_node_ = std::max(most_on_a_node_, position + 1 - starts_.back());
  }
  starts_.push_back(size());
  is_in_rank_order_ = std::ranges::is_sorted(order_);
}

std::uint32_t Layout::local_index(Rank member) const {
  const std::span<const Rank> members = members_of(node_of(member));
  return static_cast<std::uint32_t>(std::ranges::find(members, member) - members.begin());
}

std::vector<std::uint32_t> Layout::domains_of(std::uint32_t node) const {
  std::vector<std::uint32_t> firsts;
  for (std::uint32_t local = 0; local < members_of(node).size(); ++local) {
    if (begins_domain_[starts_[node] + local]) firsts.push_back(local);
  }
  return firsts;
}

}  // namespace weft::coll
