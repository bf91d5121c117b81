#include "core/bcast/tree.hpp"

#include <gtest/gtest.h>

namespace weft::bcast {
namespace {

/// 90 members dealt round-robin to 9 nodes.
std::shared_ptr<const Tree> dealt_tree() {
  std::vector<std::uint64_t> nodes(90);
  for (std::size_t member = 0; member < nodes.size(); ++member) nodes[member] = member % 9;
  return std::make_shared<const Tree>(nodes);
}

TEST(BroadcastTree, OnlyEachNodesFirstMemberHasEdgesToOtherNodes) {
  const auto tree = dealt_tree();
  EXPECT_EQ(tree->node_count(), 9U);
  for (Rank member = 0; member < tree->size(); ++member) {
    const Position position(tree, member);
    EXPECT_EQ(position.uses_multicast(), member < 9);
    EXPECT_EQ(position.remote_edges() != 0, member < 9);
    EXPECT_LE(position.edge_count(), 1 + 2 * fanout);
    for (const Neighbour& neighbour : position.neighbours()) {
      EXPECT_EQ(neighbour.same_node, neighbour.rank % 9 == member % 9);
    }
  }
}

TEST(BroadcastTree, EdgesLeadFromAnyMemberToAnyOther) {
  const auto tree = dealt_tree();
  for (Rank from = 0; from < tree->size(); ++from) {
    for (Rank to = 0; to < tree->size(); ++to) {
      Rank at = from;
      for (int hops = 0; at != to && hops < 8; ++hops) {
        const Position position(tree, at);
        at = position.neighbours()[position.edge_towards(to)].rank;
      }
      ASSERT_EQ(at, to) << "from " << from;
    }
  }
}

}  // namespace
}  // namespace weft::bcast
