#include "tests/unit/bcast/scaling.hpp"

#include <bit>
#include <stdexcept>

#include "tests/unit/bcast/simulator.hpp"

namespace weft::bcast::simulation {

RootCost multicast_cost(std::size_t nodes, double loss, std::size_t broadcasts) {
  constexpr Rank root = 1;  // It has a parent and children: no member has more neighbours.
  const Outcome outcome = run({
      .nodes = in_blocks(nodes),
      .steps = std::vector<Step>(broadcasts, {root, scaling_message_size}),
      .loss = loss,
      .pause = [](Rank rank,
                  std::size_t) { return std::chrono::microseconds(rank == root ? 50 : 0); },
  });
  const std::vector<Status> all_ok(broadcasts, Status::ok);
  for (const MemberOutcome& member : outcome.members) {
    if (member.statuses != all_ok || member.wrong_buffers != 0 || !member.finished) {
      throw std::runtime_error("a member did not get its data");
    }
  }
  const MemberOutcome& cost = outcome.members[root];
  const auto each = [&](std::uint64_t total) { return double(total) / double(broadcasts); };
  return {each(cost.sent.packets), each(cost.sent.bytes), each(cost.reliable_received)};
}

RootCost binomial_cost(std::size_t nodes) {
  const auto levels = static_cast<double>(std::bit_width(nodes - 1));
  return {.packets_sent = levels, .bytes_sent = levels * scaling_message_size};
}

}  // namespace weft::bcast::simulation
