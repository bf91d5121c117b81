#include "tests/unit/coll/simulator.hpp"

#include <cstdlib>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>

#include "core/bcast/member.hpp"
#include "core/coll/collectives.hpp"

namespace weft::coll::simulation {
namespace {

using Copy = std::shared_ptr<const std::vector<std::byte>>;

Copy copy_of(ByteView bytes) {
  return std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
}

class Process;

class World {
 public:
  explicit World(const Scenario& plan);
  Outcome run();

  void at(Time time, std::function<void()> action) { events_.emplace(time, std::move(action)); }
  bool chance(double probability) {
    return probability > 0 && std::uniform_real_distribution<>()(random) < probability;
  }
  /// Gives the time at which a message leaves its node.
  Time send(std::uint32_t node, std::size_t size) {
    ++sent.sends;
    sent.bytes += size;
    return wire.send(node, size, now);
  }
  /// Gives the time of its arrival.
  Time send_reliably(std::uint32_t from, std::uint32_t to, std::size_t size) {
    Time arrival = wire.receive(to, size, send(from, size));
    while (chance(scenario.loss)) arrival += std::chrono::milliseconds(1);
    return arrival;
  }
  /// Lets a node's members run until none can.
  void wake(std::uint32_t node);
  Process& leader_of(std::uint32_t node) { return *processes[layout->leader_of(node)]; }

  const Scenario& scenario;
  std::shared_ptr<const Layout> layout;
  std::shared_ptr<const bcast::Tree> group_tree;
  std::vector<std::unique_ptr<std::byte, decltype(&std::free)>> segments;
  std::vector<std::unique_ptr<Process>> processes;
  Wire wire;
  std::mt19937_64 random;
  Time now;
  Time start;
  Outcome sent;
  Outcome outcome;

 private:
  void run_events();

  std::multimap<Time, std::function<void()>> events_;
};

/// A leader's member of the multicast group.
class Leader final : public Multicast, private bcast::Network {
 public:
  Leader(World& world, std::uint32_t node)
      : world_(world), node_(node), member_({world.group_tree, node}, *this, {}) {}

  void broadcast(Bytes buffer, std::uint32_t root) override {
    member_.broadcast(buffer, root, nullptr);
    advance();
  }
  void allgather(Bytes buffer, std::span<const std::size_t> sizes) override {
    member_.allgather(buffer, sizes, nullptr);
    advance();
  }
  Status poll() override {
    return member_.take_completion().value_or(BroadcastCompletion{.status = Status::again}).status;
  }
  std::string failure() const override { return member_.cause(); }
  void abort(std::string_view cause) override { member_.abort(cause); }

  void advance() {
    member_.advance(world_.now);
    if (member_.deadline() >= alarm_) return;
    alarm_ = member_.deadline();
    world_.at(std::max(alarm_, world_.now), [this, alarm = alarm_] {
      if (alarm != alarm_) return;
      alarm_ = never;
      advance();
      world_.wake(node_);
    });
  }

 private:
  bool multicast(const bcast::Packet& packet) override {
    if (world_.chance(world_.scenario.full_queue)) return false;
    const std::size_t size = bcast::header_size + packet.payload.size();
    const Time left = world_.send(node_, size);
    const Copy payload = copy_of(packet.payload);
    for (std::uint32_t node = 0; node < world_.layout->node_count(); ++node) {
      const Time arrival = world_.wire.receive(node, size, left);
      if (!world_.chance(world_.scenario.loss)) deliver(node, arrival, packet, payload, true);
    }
    return true;
  }
  void send(bcast::Edge edge, const bcast::Packet& packet) override {
    const std::uint32_t node = member_.position().neighbours()[edge].rank;
    deliver(node, world_.send_reliably(node_, node, bcast::header_size + packet.payload.size()),
            packet, copy_of(packet.payload), false);
  }
  void deliver(std::uint32_t node, Time arrival, bcast::Packet packet, const Copy& payload,
               bool multicast);

  World& world_;
  std::uint32_t node_;
  bcast::Member member_;
  Time alarm_ = never;
};

/// A member, and the application that calls it.
class Process final : private Messenger {
 public:
  Process(World& world, Rank rank)
      : world_(world), team_(world.layout, rank), context_(*this, world.scenario.policy) {
    context_.hierarchy = &team_;
    if (std::byte* memory = world.segments[team_.node].get())
      team_.segment.emplace(memory, *team_.layout, rank);
    team_.has_multicast = world.group_tree != nullptr;
    if (team_.has_multicast && team_.is_leader)
      team_.multicast = std::make_unique<Leader>(world, team_.node);
  }

  Leader* leader() { return static_cast<Leader*>(team_.multicast.get()); }

  void await_next_call() {
    const Duration pause(world_.random() % (world_.scenario.longest_pause.count() + 1));
    world_.at(world_.now + pause, [this] {
      begin();
      world_.wake(team_.node);
    });
  }

  /// True if anything has happened.
  bool advance() {
    if (!task_) return false;
    if (!task_.done() && !context_.failed()) {
      if (context_.resume()) return true;
      if (world_.scenario.victim) context_.look_for_failures();
      if (!context_.failed()) return false;
    }
    if (task_.done()) task_.rethrow();
    task_ = {};
    end();
    return true;
  }

 private:
  struct Receive {
    Rank source;
    Bytes bytes;
  };

  void begin() {
    const Scenario& scenario = world_.scenario;
    Collective call = scenario.calls[call_];
    const std::size_t block = call.size / team_.layout->size();
    result_.assign(call.size, std::byte{0xEE});
    Bytes input = call.kind == Collective::Kind::allgather
                      ? Bytes(result_).subspan(block * team_.self, block)
                      : result_;
    if (call.kind != Collective::Kind::broadcast && !scenario.in_place) {
      input_.resize(input.size());
      input = input_;
      call.input = input.data();
    }
    if (call.kind != Collective::Kind::broadcast || call.root == team_.self)
      scenario.input_of(call_, team_.self, input);
    call.result = result_.data();
    if (scenario.victim == team_.self) {
      context_.fail("the victim has failed");
      return end();
    }
    task_ = coll::begin(context_, call);
  }

  void end() {
    if (context_.failed() || context_.status != Status::ok) {
      return world_.outcome.failures.push_back(context_.failure());
    }
    world_.scenario.on_result(call_, team_.self, result_);
    world_.outcome.time = world_.now - world_.start;
    world_.outcome.sends = world_.sent.sends;
    world_.outcome.bytes = world_.sent.bytes;
    if (++call_ < world_.scenario.calls.size()) return await_next_call();
    ++world_.outcome.finished;
  }

  std::optional<std::uint64_t> open() override { return 0; }
  void progress() override {}
  void abandon() override { receives_.clear(); }
  void receive(std::uint32_t member, Bytes bytes) override { receives_.push_back({member, bytes}); }

  void send(std::uint32_t member, ByteView bytes) override {
    Process& peer = *world_.processes[member];
    Time& arrival = last_arrivals_[member];
    arrival = std::max(arrival, world_.send_reliably(team_.node, peer.team_.node, bytes.size()));
    world_.at(arrival, [this, &peer, copy = copy_of(bytes)] {
      peer.arrived_.emplace(team_.self, copy);
      world_.wake(peer.team_.node);
    });
  }

  Messenger::Outcome test() override {
    for (; !receives_.empty(); receives_.pop_back()) {
      const auto [source, bytes] = receives_.back();
      const auto message = arrived_.lower_bound(source);
      if (message == arrived_.end() || message->first != source) return {Status::again};
      if (message->second->size() != bytes.size()) return {Status::truncated, source};
      std::ranges::copy(*message->second, bytes.begin());
      arrived_.erase(message);
    }
    return {};
  }

  World& world_;
  Hierarchy team_;
  Context context_;
  Task task_;
  std::size_t call_ = 0;
  std::vector<std::byte> input_;
  std::vector<std::byte> result_;
  std::vector<Receive> receives_;
  std::multimap<Rank, Copy> arrived_;
  std::map<Rank, Time> last_arrivals_;
};

void Leader::deliver(std::uint32_t node, Time arrival, bcast::Packet packet, const Copy& payload,
                     bool multicast) {
  packet.payload = *payload;
  world_.at(arrival, [this, node, packet, payload, multicast] {
    Leader& to = *world_.leader_of(node).leader();
    if (!(multicast ? to.member_.receive_multicast(node_, packet, world_.now)
                    : to.member_.receive_reliable(node_, packet, world_.now))) {
      throw std::runtime_error("a packet breaks the protocol");
    }
    to.advance();
    world_.wake(node);
  });
}

World::World(const Scenario& plan)
    : scenario(plan),
      layout(std::make_shared<const Layout>(plan.places)),
      wire(plan.wire, layout->node_count()),
      random(plan.seed) {
  std::vector<std::uint64_t> nodes(layout->node_count());
  std::iota(nodes.begin(), nodes.end(), 0);
  if (plan.multicast && nodes.size() > 1) group_tree = std::make_shared<const bcast::Tree>(nodes);
  for (std::uint32_t node = 0; node < nodes.size(); ++node) {
    segments.emplace_back(nullptr, std::free);
    if (layout->members_of(node).size() == 1) continue;
    const std::size_t size = NodeSegment::size_for(*layout, node);
    segments.back().reset(static_cast<std::byte*>(std::aligned_alloc(128, size)));
    std::fill_n(segments.back().get(), size, std::byte{0});
  }
  for (Rank rank = 0; rank < layout->size(); ++rank)
    processes.push_back(std::make_unique<Process>(*this, rank));
}

Outcome World::run() {
  for (const auto& process : processes) {
    if (process->leader() != nullptr) process->leader()->advance();
  }
  run_events();
  start = now;
  sent = {};
  for (const auto& process : processes) process->await_next_call();
  run_events();
  return outcome;
}

void World::run_events() {
  constexpr std::uint64_t event_limit = 100'000'000;
  for (std::uint64_t handled = 0; !events_.empty(); ++handled) {
    if (handled == event_limit) throw std::runtime_error("the team never comes to rest");
    const auto event = events_.extract(events_.begin());
    now = event.key();
    event.mapped()();
  }
}

void World::wake(std::uint32_t node) {
  for (bool again = true; std::exchange(again, false);) {
    for (const Rank member : layout->members_of(node)) again |= processes[member]->advance();
  }
}

}  // namespace

Outcome run(const Scenario& scenario) { return World(scenario).run(); }

std::vector<Place> separate_nodes(std::size_t count) { return std::vector<Place>(count); }

}  // namespace weft::coll::simulation
