#pragma once

#include <cstdint>
#include <vector>

namespace weft::coll {

/// One vertex's view of a k-nomial tree over 0 to size - 1. Each subtree is a run of consecutive
/// vertices, so a reduction that climbs the tree keeps their order.
class Tree {
 public:
  static constexpr std::uint32_t radix = 8;

  /// The subtree of `first`.
  struct Run {
    std::uint32_t first = 0;
    std::uint32_t end = 0;
  };

  Tree(std::uint32_t size, std::uint32_t self);

  bool is_top() const { return own_.first == 0; }
  std::uint32_t parent() const { return parent_; }
  const Run& own() const { return own_; }
  /// In rising order.
  const std::vector<Run>& children() const { return children_; }
  /// The parent, if there is one, and the children with the largest subtrees first.
  const std::vector<std::uint32_t>& neighbours() const { return neighbours_; }
  /// The first step on the way to another vertex.
  std::uint32_t towards(std::uint32_t vertex) const;

 private:
  std::uint32_t parent_;
  Run own_;
  std::vector<Run> children_;
  std::vector<std::uint32_t> neighbours_;
};

}  // namespace weft::coll
