// Prints the table of docs/collectives.md. It takes about a minute, and 7 GiB.
#include <fmt/core.h>

#include <array>
#include <stdexcept>

#include "tests/unit/coll/baselines.hpp"
#include "tests/unit/coll/simulator.hpp"

namespace {

using namespace weft;
using namespace weft::coll::simulation;
using Kind = Collective::Kind;

constexpr std::array<std::uint32_t, 4> node_counts = {16, 128, 1024, 16384};

class ByteSum final : public Reduction {
 public:
  void combine(const std::byte* left, std::byte* right, std::size_t count) const override {
    for (std::size_t i = 0; i < count; ++i)
      right[i] = std::byte(static_cast<int>(left[i]) + static_cast<int>(right[i]));
  }
};

Duration on_weft(Kind kind, std::uint32_t nodes, std::size_t size) {
  const ByteSum sum;
  const auto expected = static_cast<std::byte>(kind == Kind::allreduce ? nodes : 1);
  const Outcome outcome =
      run({.places = separate_nodes(nodes),
           .calls = {{.kind = kind, .size = size, .reduction = &sum}},
           .input_of = [](std::size_t, coll::Rank,
                          std::span<std::byte> input) { std::ranges::fill(input, std::byte{1}); },
           .on_result =
               [&](std::size_t, coll::Rank, std::span<const std::byte> result) {
                 if (std::ranges::count(result, expected) != std::ssize(result))
                   throw std::runtime_error("wrong data");
               },
           .policy = TeamPolicy::from({.bcast = BcastMode::multicast})});
  if (outcome.finished != nodes) throw std::runtime_error("a member did not finish");
  return outcome.time;
}

template <typename TimeOf>
void print_row(const char* collective, const char* algorithm, TimeOf time_of,
               std::uint32_t most = 16384) {
  fmt::print("| {} | {} |", collective, algorithm);
  for (const std::uint32_t nodes : node_counts) {
    const double time =
        nodes > most ? 0 : std::chrono::duration<double, std::micro>(time_of(nodes)).count();
    fmt::print("{} |", nodes > most ? "" : fmt::format(" {:.{}f}", time, time < 100 ? 1 : 0));
  }
  fmt::print("\n");
}

void print_allgather(const char* name, std::size_t block, std::uint32_t most) {
  print_row(
      name, "Weft", [&](auto nodes) { return on_weft(Kind::allgather, nodes, nodes * block); },
      most);
  print_row(
      "", "recursive doubling", [&](auto nodes) { return doubling_allgather({}, nodes, block); },
      most);
  print_row(
      "", "ring", [&](auto nodes) { return ring_allgather({}, nodes, block); }, most);
}

}  // namespace

int main() {
  fmt::print("| Simulated µs | Algorithm | {} nodes | {} | {} | {} |\n|---|---|--:|--:|--:|--:|\n",
             node_counts[0], node_counts[1], node_counts[2], node_counts[3]);
  for (const auto& [name, size] :
       {std::pair("Broadcast, 8 B", 8), std::pair("Broadcast, 32 KiB", 32 << 10)}) {
    print_row(name, "Weft",
              [size = size](auto nodes) { return on_weft(Kind::broadcast, nodes, size); });
    print_row("", "binomial tree",
              [size = size](auto nodes) { return binomial_broadcast({}, nodes, size); });
  }
  for (const auto& [name, size] :
       {std::pair("Barrier, or allreduce of 8 B", 8), std::pair("Allreduce, 2 KiB", 2 << 10)}) {
    print_row(name, "Weft",
              [size = size](auto nodes) { return on_weft(Kind::allreduce, nodes, size); });
    print_row("", "recursive doubling",
              [size = size](auto nodes) { return doubling_allreduce({}, nodes, size); });
  }
  print_allgather("Allgather, 8 B each", 8, 16384);
  print_allgather("Allgather, 1 KiB each", 1024, 1024);
}
