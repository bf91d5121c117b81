#pragma once

#include <map>
#include <set>

#include "tools/weft/doctor/finding.hpp"

// Makes one verdict of what all nodes found.
namespace weft::tool::doctor {

struct NodeReport {
  std::string name;
  Findings findings;
  std::map<std::string, std::string> facts;  ///< What should be alike on all nodes.
  bool has_endpoint = true;
  std::set<std::size_t> unreached;  ///< Indices of the nodes that did not answer this one.
};

/// The nodes' findings, equal ones merged, and then where the nodes differ and who is cut off.
Findings compare_nodes(const std::vector<NodeReport>& nodes);

}  // namespace weft::tool::doctor
