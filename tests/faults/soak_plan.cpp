#include "tests/faults/soak_plan.hpp"

#include <fmt/core.h>

#include <random>

namespace weft::faults {
namespace {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t any() { return engine_(); }
  std::uint64_t below(std::uint64_t limit) { return engine_() % limit; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  /// Half of the sizes lie near a power of two, where protocols change.
  std::size_t size() {
    const std::size_t power = std::size_t{1} << below(19);
    return one_in(2) ? below(power) : power + 8 - std::min(below(128), power);
  }

 private:
  std::mt19937_64 engine_;
};

Step plan_step(Dice& dice, PeerId from) {
  using Kind = Step::Kind;
  Step step{.seed = dice.any(), .size = dice.size()};
  if (dice.one_in(3)) {
    step.kind = dice.among({Kind::write, Kind::write, Kind::read, Kind::read, Kind::add,
                            Kind::fetch_add, Kind::forbidden});
    step.size = std::clamp<std::size_t>(step.size, 1, slot_size);
    step.slot = dice.below(slot_count);
    step.offset = dice.below(slot_size - step.size + 1);
    return step;
  }
  step.room = dice.one_in(16) ? step.size / 2 : step.size + dice.below(3);
  step.tag = from << 32 | dice.below(4);
  step.ignore = dice.among<std::uint64_t>({0, 0, 1, 0xffffffff});
  step.any_source = dice.one_in(4);
  if (dice.one_in(4)) step.flags |= Flags::confirm;
  if (step.size <= max_inject_size && dice.one_in(2)) step.flags |= Flags::inject;
  return step;
}

}  // namespace

Round plan_round(std::uint64_t seed, PeerId ranks, bool kills, bool removes) {
  Dice dice(seed);
  Round round;
  round.faults = fmt::format("port-up --loss {}", dice.among({0.0, 0.01, 0.1, 0.3}));
  round.faults += fmt::format(" --duplicate {}", dice.among({0.0, 0.1}));
  round.faults += fmt::format(" --reorder {}", dice.among({0.0, 0.2}));
  round.faults += fmt::format(" --delay {}", dice.among({0, 0, 100}));
  const int node = dice.among({0, 1});
  round.shock = dice.among<std::string>(
      {"", "qp-error --qp-type ud", "qp-error", fmt::format("qp-error --node {}", node),
       fmt::format("port-down --node {} --device {}", node, dice.among({'a', 'b'}))});
  if (removes) round.shock = fmt::format("remove-device --node {} --device a", node);
  const std::uint64_t sparseness = dice.among({1, 3, 6});
  for (PeerId pair = 0; pair < ranks * ranks; ++pair) {
    if (!dice.one_in(sparseness)) continue;
    Flow& flow = round.flows.emplace_back(Flow{pair / ranks, pair % ranks});
    flow.steps.resize(1 + dice.below(15 * sparseness));
    for (Step& step : flow.steps) step = plan_step(dice, flow.from);
  }
  if (dice.one_in(3)) round.stopped = dice.below(ranks);
  if (dice.one_in(3)) round.absent = dice.below(ranks);
  if (kills) round.killed = 1 + dice.below(ranks - 1);
  round.rest = dice.among({0ms, 0ms, 30ms});
  return round;
}

void plan_settings(std::uint64_t seed, Settings& settings) {
  Dice dice(seed);
  // Without ud, a peer beyond the limit on connections is unreachable.
  if (settings.lanes.ud) settings.max_connections = dice.among({1, 2, 2, 256});
  settings.idle_timeout = dice.among({2ms, 10ms, 40ms});
  settings.connect_after = dice.among({1, 4, 16});
  settings.max_rails = dice.among({1, 2});
  settings.srq_size = dice.among({2, 32});
  settings.eager_limit = dice.among<std::size_t>({256, Settings().eager_limit, 64 * kibibyte});
  settings.shm_eager_limit =
      dice.among<std::size_t>({256, 16 * kibibyte, Settings().shm_eager_limit});
  settings.unexpected_limit = dice.among({4 * kibibyte, 64 * mebibyte});
  settings.single_copy = !dice.one_in(4);
  settings.single_copy_cost = dice.among({0, 1'000'000'000});
}

}  // namespace weft::faults
