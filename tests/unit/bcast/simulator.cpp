#include "tests/unit/bcast/simulator.hpp"

#include <algorithm>
#include <map>
#include <random>
#include <stdexcept>

namespace weft::bcast::simulation {
namespace {

constexpr Duration retransmission_timeout = std::chrono::milliseconds(1);
constexpr Duration failure_detection = std::chrono::seconds(5);
constexpr std::uint64_t event_limit = 50'000'000;

using Bytes = std::vector<std::byte>;

Bytes content(std::size_t step, std::size_t size) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(step * 31 + i % 251);
  return bytes;
}

class World;

/// A member, and the application that calls it.
class Process final : public Network {
 public:
  Process(World& world, const Position& position, MemberOptions options)
      : world_(world), member_(position, *this, std::move(options)) {}

  bool multicast(const Packet& packet) override;
  void send(Edge edge, const Packet& packet) override;

  void deliver(const Bytes& bytes, bool multicast);
  void await_next_step();
  void lose(Rank neighbour);
  std::size_t step() const { return outcome_.statuses.size(); }
  MemberOutcome outcome();

 private:
  Rank rank() const { return member_.position().self(); }
  bool gone() const { return dead_ || member_.finished(); }
  void take_step();
  void die();
  void advance();
  void count(const Packet& packet);

  World& world_;
  Member member_;
  Bytes buffer_;
  Time alarm_ = never;
  bool dead_ = false;
  MemberOutcome outcome_;
};

class World {
 public:
  explicit World(const Scenario& plan) : scenario(plan), random_(plan.seed) {
    const auto tree = std::make_shared<const Tree>(plan.nodes);
    for (Rank rank = 0; rank < tree->size(); ++rank) {
      processes.push_back(std::make_unique<Process>(
          *this, Position(tree, rank), plan.options ? plan.options(rank) : MemberOptions{}));
      if (tree->is_leader(rank)) leaders_.push_back(rank);
    }
  }

  Outcome run() {
    for (const auto& process : processes) process->await_next_step();
    for (std::uint64_t handled = 0; !events_.empty(); ++handled) {
      if (handled == event_limit) throw std::runtime_error("the group never comes to rest");
      const auto event = events_.extract(events_.begin());
      now = event.key();
      event.mapped()();
    }
    for (const auto& process : processes) totals.members.push_back(process->outcome());
    return totals;
  }

  void after(Duration delay, std::function<void()> action) {
    events_.emplace(now + delay, std::move(action));
  }

  bool chance(double probability) {
    return probability > 0 && std::uniform_real_distribution<>()(random_) < probability;
  }

  void multicast(Rank from, const Packet& packet) {
    ++totals.multicasts;
    const auto bytes = encode(from, packet);
    std::vector<Rank> together;  // Without jitter, one event serves them all.
    for (const Rank to : leaders_) {
      if (lost({from, to, true, packet})) continue;
      for (int copies = chance(scenario.duplication) ? 2 : 1; copies > 0; --copies) {
        if (scenario.jitter == Duration{}) {
          together.push_back(to);
        } else {
          after(flight(), [this, bytes, to] { processes[to]->deliver(*bytes, true); });
        }
      }
    }
    after(scenario.latency, [this, bytes, together = std::move(together)] {
      for (const Rank to : together) processes[to]->deliver(*bytes, true);
    });
  }

  /// Returns how often it had to be sent.
  int send(Rank from, const Neighbour& to, const Packet& packet) {
    int attempts = 1;
    if (!to.same_node) {
      while (lost({from, to.rank, false, packet})) ++attempts;
      totals.reliable += attempts;
    }
    after(flight() + (attempts - 1) * retransmission_timeout,
          [this, bytes = encode(from, packet), to] { processes[to.rank]->deliver(*bytes, false); });
    return attempts;
  }

  const Scenario& scenario;
  std::vector<std::unique_ptr<Process>> processes;
  Time now;
  Outcome totals;

 private:
  static std::shared_ptr<const Bytes> encode(Rank from, const Packet& packet) {
    const auto header = encode_header({.sender = from}, packet);
    auto bytes = std::make_shared<Bytes>(header_size + packet.payload.size());
    std::ranges::copy(packet.payload, std::ranges::copy(header, bytes->begin()).out);
    return bytes;
  }

  bool lost(const Transmission& transmission) {
    return (scenario.drop && scenario.drop(transmission)) || chance(scenario.loss);
  }

  Duration flight() {
    return scenario.latency + Duration(random_() % (scenario.jitter.count() + 1));
  }

  std::mt19937_64 random_;
  std::vector<Rank> leaders_;
  std::multimap<Time, std::function<void()>> events_;
};

bool Process::multicast(const Packet& packet) {
  if (world_.chance(world_.scenario.full_queue)) return false;
  count(packet);
  world_.multicast(rank(), packet);
  return true;
}

void Process::send(Edge edge, const Packet& packet) {
  const Neighbour& neighbour = member_.position().neighbours()[edge];
  for (int sent = world_.send(rank(), neighbour, packet); sent > 0; --sent) count(packet);
}

void Process::count(const Packet& packet) {
  ++outcome_.sent.packets;
  outcome_.sent.bytes += header_size + packet.payload.size();
}

void Process::deliver(const Bytes& bytes, bool multicast) {
  // Like the engine, a member that has left no longer listens to multicast.
  if (gone() || (multicast && member_.has_left())) return;
  const auto [envelope, packet] = decode(bytes).value();
  const bool valid = multicast ? member_.receive_multicast(envelope.sender, packet, world_.now)
                               : member_.receive_reliable(envelope.sender, packet, world_.now);
  if (!valid) ++world_.totals.rejected;
  if (!multicast) ++outcome_.reliable_received;
  advance();
}

void Process::await_next_step() {
  advance();
  const auto& pause = world_.scenario.pause;
  world_.after(pause ? pause(rank(), step()) : Duration{}, [this] { take_step(); });
}

void Process::take_step() {
  const Scenario& scenario = world_.scenario;
  if (scenario.victim == rank() && scenario.fatal_step == step()) return die();
  std::optional<Step> call;
  if (step() < scenario.steps.size()) {
    call = scenario.deviate ? scenario.deviate(rank(), step()) : scenario.steps[step()];
  }
  if (call) {
    buffer_ = call->root == rank() ? content(step(), call->size) : Bytes(call->size);
    member_.broadcast(buffer_, call->root, nullptr);
  } else if (member_.state() == GroupState::forming) {
    world_.after(std::chrono::milliseconds(1), [this] { take_step(); });
  } else {
    member_.leave();
  }
  advance();
}

void Process::die() {
  dead_ = true;
  for (const Neighbour& neighbour : member_.position().neighbours()) {
    world_.after(failure_detection,
                 [this, neighbour] { world_.processes[neighbour.rank]->lose(rank()); });
  }
}

void Process::lose(Rank neighbour) {
  if (gone()) return;
  member_.neighbour_failed(member_.position().edge_to(neighbour).value(), "it died");
  advance();
}

void Process::advance() {
  if (gone()) return;
  member_.advance(world_.now);
  if (const auto completion = member_.take_completion()) {
    if (completion->status == Status::ok && buffer_ != content(step(), buffer_.size())) {
      ++outcome_.wrong_buffers;
    }
    outcome_.statuses.push_back(completion->status);
    outcome_.last_completion = world_.now;
    const std::size_t reference = std::min(step(), world_.processes[0]->step());
    world_.totals.longest_lead = std::max(world_.totals.longest_lead, step() - reference);
    await_next_step();
  }
  if (member_.deadline() >= alarm_) return;
  alarm_ = member_.deadline();
  world_.after(std::max(alarm_ - world_.now, Duration{}), [this, alarm = alarm_] {
    if (alarm != alarm_) return;
    alarm_ = never;
    advance();
  });
}

MemberOutcome Process::outcome() {
  outcome_.state = member_.state();
  outcome_.cause = member_.cause();
  outcome_.finished = member_.finished();
  outcome_.repairs = member_.recovery().repairs();
  return outcome_;
}

}  // namespace

Outcome run(const Scenario& scenario) { return World(scenario).run(); }

std::vector<std::uint64_t> in_blocks(std::size_t node_count, std::size_t members_per_node) {
  std::vector<std::uint64_t> nodes(node_count * members_per_node);
  for (std::size_t member = 0; member < nodes.size(); ++member) {
    nodes[member] = member / members_per_node;
  }
  return nodes;
}

std::vector<Step> rotating(std::size_t count, std::size_t members, std::size_t size) {
  std::vector<Step> steps(count);
  for (std::size_t i = 0; i < count; ++i) steps[i] = {static_cast<Rank>(i % members), size};
  return steps;
}

}  // namespace weft::bcast::simulation
