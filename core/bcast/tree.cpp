#include "core/bcast/tree.hpp"

#include <unordered_map>
#include <utility>

namespace weft::bcast {
namespace {

/// Appends `member` to a tree that is kept level by level, and returns its parent.
Rank attach(std::vector<Rank>& levels, Rank member) {
  levels.push_back(member);
  return levels.size() == 1 ? member : levels[(levels.size() - 2) / fanout];
}

}  // namespace

Tree::Tree(std::span<const std::uint64_t> nodes, std::span<const Rank> labels)
    : labels_(labels.begin(), labels.end()), parents_(nodes.size()), leaders_(nodes.size()) {
  std::vector<Rank> leaders;
  std::unordered_map<std::uint64_t, std::vector<Rank>> members_by_node;
  for (Rank member = 0; member < nodes.size(); ++member) {
    parents_[member] = attach(members_by_node[nodes[member]], member);
    if (parents_[member] == member) {
      leaders_[member] = true;
      parents_[member] = attach(leaders, member);
    }
  }
  node_count_ = leaders.size();
}

Position::Position(std::shared_ptr<const Tree> tree, Rank self)
    : tree_(std::move(tree)), self_(self) {
  if (!is_top()) neighbours_.push_back({tree_->parent(self), !tree_->is_leader(self)});
  for (Rank member = self + 1; member < tree_->size(); ++member) {
    if (tree_->parent(member) == self) neighbours_.push_back({member, !tree_->is_leader(member)});
  }
  for (Edge edge = 0; edge < edge_count(); ++edge) {
    if (!neighbours_[edge].same_node) remote_edges_ |= edge_bit(edge);
  }
}

std::optional<Edge> Position::edge_to(Rank neighbour) const {
  for (Edge edge = 0; edge < edge_count(); ++edge) {
    if (neighbours_[edge].rank == neighbour) return edge;
  }
  return std::nullopt;
}

Edge Position::edge_towards(Rank member) const {
  // A parent always has a lower rank than its children.
  for (; member > self_; member = tree_->parent(member)) {
    if (tree_->parent(member) == self_) return edge_to(member).value_or(0);
  }
  return 0;
}

}  // namespace weft::bcast
