#include "core/topo/rail_plan.hpp"

#include <algorithm>

namespace weft::topo {

std::vector<RailRole> plan_rails(std::span<const RailFacts> rails, unsigned max_rails) {
  using enum RailRole;
  std::vector plan(rails.size(), down);
  const auto first = std::ranges::find_if(rails, &RailFacts::works);
  bool has_other_subnet = false;
  for (std::size_t i = 0; i < rails.size(); ++i) {
    if (!rails[i].works) continue;
    plan[i] = rails[i].listens ? listening : standby;
    if (max_rails != 0 && rails[i].distance <= first->distance) {
      plan[i] = active;
      --max_rails;
    }
    has_other_subnet |= plan[i] != standby && rails[i].subnet != first->subnet;
  }
  for (std::size_t i = 0; i < rails.size() && !has_other_subnet; ++i) {
    has_other_subnet = plan[i] == standby && rails[i].subnet != first->subnet;
    if (has_other_subnet) plan[i] = listening;
  }
  return plan;
}

}  // namespace weft::topo
