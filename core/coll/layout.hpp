#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace weft::coll {

/// A member's index in its team.
using Rank = std::uint32_t;

/// Where a member runs.
struct Place {
  std::uint64_t node = 0;    ///< 0 if it shares memory with nobody.
  std::uint64_t domain = 0;  ///< Its NUMA node.
};

/// A team's members in the order of its hierarchy: by node, then by domain, then by rank. Nodes and
/// domains come in the order of their first members, and a node's first member is its leader.
class Layout {
 public:
  explicit Layout(std::span<const Place> places);
  /// Every member is a node of its own.
  static std::shared_ptr<const Layout> flat(std::uint32_t size) {
    return std::make_shared<const Layout>(std::vector<Place>(size));
  }

  std::uint32_t size() const { return static_cast<std::uint32_t>(order_.size()); }
  std::uint32_t node_count() const { return static_cast<std::uint32_t>(starts_.size() - 1); }
  std::uint32_t most_on_a_node() const { return most_on_a_node_; }
  /// Whether the hierarchy's order is that of the ranks.
  bool is_in_rank_order() const { return is_in_rank_order_; }

  std::span<const Rank> order() const { return order_; }
  /// Where a node's members begin in order(). `node` may be node_count().
  std::uint32_t start_of(std::uint32_t node) const { return starts_[node]; }
  std::span<const Rank> members_of(std::uint32_t node) const {
    return order().subspan(starts_[node], starts_[node + 1] - starts_[node]);
  }
  Rank leader_of(std::uint32_t node) const { return order_[starts_[node]]; }
  std::uint32_t node_of(Rank member) const { return nodes_[member]; }
  /// A member's index among those of its node.
  std::uint32_t local_index(Rank member) const;
  /// Where the domains of a node begin among its members.
  std::vector<std::uint32_t> domains_of(std::uint32_t node) const;

 private:
  std::vector<Rank> order_;
  std::vector<bool> begins_domain_;
  std::vector<std::uint32_t> starts_;
  std::vector<std::uint32_t> nodes_;
  std::uint32_t most_on_a_node_ = 0;
  bool is_in_rank_order_;
};

}  // namespace weft::coll
