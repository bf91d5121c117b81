#include "tests/unit/coll/baselines.hpp"

#include <bit>
#include <optional>

namespace weft::coll::simulation {
namespace {

struct Message {
  std::uint32_t to;
  std::size_t size;
};

/// A node sends its message of a round once it has those of all earlier rounds.
template <typename MessageOf>
Duration run_rounds(const Wire::Figures& figures, std::uint32_t nodes, std::uint32_t rounds,
                    MessageOf message_of) {
  Wire wire(figures, nodes);
  std::vector<Time> ready(nodes);
  for (std::uint32_t round = 0; round < rounds; ++round) {
    std::vector<Time> next = ready;
    for (std::uint32_t node = 0; node < nodes; ++node) {
      if (const std::optional<Message> message = message_of(round, node)) {
        next[message->to] =
            std::max(next[message->to], wire.carry(node, message->to, message->size, ready[node]));
      }
    }
    ready = std::move(next);
  }
  return std::ranges::max(ready) - Time();
}

}  // namespace

Duration binomial_broadcast(const Wire::Figures& figures, std::uint32_t nodes, std::size_t size) {
  return run_rounds(figures, nodes, std::countr_zero(nodes), [&](unsigned round, unsigned node) {
    return node < 1U << round ? std::optional(Message{node + (1U << round), size}) : std::nullopt;
  });
}

Duration doubling_allreduce(const Wire::Figures& figures, std::uint32_t nodes, std::size_t size) {
  return run_rounds(figures, nodes, std::countr_zero(nodes), [&](unsigned round, unsigned node) {
    return Message{node ^ 1U << round, size};
  });
}

Duration doubling_allgather(const Wire::Figures& figures, std::uint32_t nodes, std::size_t block) {
  return run_rounds(figures, nodes, std::countr_zero(nodes), [&](unsigned round, unsigned node) {
    return Message{node ^ 1U << round, block << round};
  });
}

Duration ring_allgather(const Wire::Figures& figures, std::uint32_t nodes, std::size_t block) {
  return run_rounds(figures, nodes, nodes - 1, [&](unsigned, unsigned node) {
    return Message{(node + 1) % nodes, block};
  });
}

}  // namespace weft::coll::simulation
