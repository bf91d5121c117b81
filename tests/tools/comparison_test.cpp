#include "tools/weft/doctor/comparison.hpp"

#include <gtest/gtest.h>

namespace weft::tool::doctor {
namespace {

using Texts = std::vector<std::string>;

/// Nodes named a, b, c and so on, with the nodes that did not answer each.
std::vector<NodeReport> nodes_missing(const std::vector<std::set<std::size_t>>& unreached) {
  std::vector<NodeReport> nodes(unreached.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    nodes[i] = {.name = std::string(1, static_cast<char>('a' + i)), .unreached = unreached[i]};
  }
  return nodes;
}

Texts verdicts(const std::vector<NodeReport>& nodes) {
  Texts texts;
  for (const Finding& finding : compare_nodes(nodes)) texts.push_back(finding.text);
  return texts;
}

TEST(NodeComparison, TwoNodesThatAreCutOffAreBothNamedAndTheRestAreNot) {
  EXPECT_EQ(verdicts(nodes_missing({{2, 3}, {2, 3}, {0, 1, 3}, {0, 1, 2}})),
            (Texts{"c is the odd one out: it has no contact with 3 of 3 other nodes",
                   "d is the odd one out: it has no contact with 3 of 3 other nodes"}));
}

TEST(NodeComparison, WhereNoNodeIsToBlameThePairsAreNamed) {
  EXPECT_EQ(verdicts(nodes_missing({{1}, {0}})), Texts{"no contact between a and b"});
  EXPECT_EQ(verdicts(nodes_missing({{}, {}, {}, {1}})), Texts{"no contact between b and d"});
}

TEST(NodeComparison, OfTwoNodesTheOneWithoutAnEndpointIsToBlame) {
  auto nodes = nodes_missing({{1}, {0}});
  nodes[1].has_endpoint = false;
  EXPECT_EQ(verdicts(nodes),
            Texts{"b is the odd one out: it has no contact with 1 of 1 other node"});
}

TEST(NodeComparison, EqualFindingsMergeAndAMinorityIsNamed) {
  auto nodes = nodes_missing({{}, {}, {}});
  for (NodeReport& node : nodes) {
    node.findings = {{"memlock", Severity::ok, "unlimited"}};
    node.facts["MTU"] = node.name == "a" ? "1024" : "4096";
  }
  EXPECT_EQ(verdicts(nodes), (Texts{"unlimited", "the MTU is 1024 on a, but 4096 on b, c",
                                    "all 3 nodes reach each other"}));
}

}  // namespace
}  // namespace weft::tool::doctor
