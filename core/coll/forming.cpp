#include "core/coll/forming.hpp"

#include <algorithm>
#include <array>

#include "core/base/clock.hpp"
#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/coll/collectives.hpp"
#include "core/topo/machine.hpp"

namespace weft::coll {
namespace {

/// On top of the probes, for the slowest join and the trips through the tree.
constexpr std::chrono::seconds forming_allowance{60};

template <typename T>
Bytes writable_bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

/// 0 if the process may run on several NUMA nodes.
std::uint64_t own_domain() {
  const Result<topo::Machine>& machine = topo::host_machine();
  if (!machine) return 0;
  const auto domains = topo::domains_with(machine->numa_nodes, topo::process_binding());
  return domains.size() == 1 ? 1 + domains[0] : 0;
}

// Members that all read each other need no domains, and loading the topology takes milliseconds.
Place own_place(std::uint32_t team_size) {
  const Settings& settings = *process_settings();
  if (!settings.lanes.shm) return {};
  static const std::uint64_t node = node_identity(settings);
  if (team_size <= Tree::radix) return {node};
  static const std::uint64_t domain = own_domain();
  return {node, domain};
}

std::uint64_t next_seat_id() {
  static std::atomic<std::uint64_t> last = random_id() / 2;
  return ++last;
}

class Lowest final : public Reduction {
 public:
  Lowest() { element_size = sizeof(Rank); }
  void combine(const std::byte* left, std::byte* right, std::size_t) const override {
    store(right, std::min(load<Rank>(left), load<Rank>(right)));
  }
};

class GroupMulticast final : public Multicast {
 public:
  explicit GroupMulticast(BroadcastGroup group) : group_(std::move(group)) {}

  void broadcast(Bytes buffer, std::uint32_t root) override {
    group_.broadcast(buffer, root, nullptr);
  }
  void allgather(Bytes buffer, std::span<const std::size_t> sizes) override {
    group_.allgather(buffer, sizes, nullptr);
  }
  Status poll() override {
    BroadcastCompletion completion;
    return group_.poll({&completion, 1}) == 0 ? Status::again : completion.status;
  }
  std::string failure() const override {
    return group_.state() == GroupState::failed ? group_.cause() : "";
  }
  void abort(std::string_view cause) override { group_.abort(cause); }

 private:
  BroadcastGroup group_;
};

/// Why the broadcaster cannot reach other nodes, or nothing.
std::string obstacle_of(const Result<Broadcaster*>& broadcaster) {
  if (!broadcaster) return broadcaster.error().message;
  if (!(*broadcaster)->statistics().port.empty()) return {};
  return "it uses no InfiniBand or RoCE port; see `weft info` and FI_WEFT_LANES, or set "
         "FI_WEFT_BCAST=off";
}

}  // namespace

Forming::Forming(Context& context, TeamPool::Impl& pool, const TeamOptions& options,
                 std::uint64_t members)
    : context_(context),
      pool_(pool),
      members_(members),
      flat_(Layout::flat(options.size), options.self),
      cards_(options.size) {
  context.hierarchy = &flat_;
}

Forming::~Forming() {
  if (seat_ != nullptr) pool_.give_back(*seat_, Seat::State::retired);
}

Task Forming::run() {
  seat_ = pool_.take(members_);
  const std::uint64_t kept = seat_ != nullptr ? seat_->id : 0;
  cards_[flat_.self] = {own_place(flat_.layout->size()), kept, next_seat_id()};
  co_await allgather_among_leaders(context_, std::as_writable_bytes(std::span(cards_)));
  if (seat_ != nullptr) {
    if (std::ranges::count(cards_, kept, &Card::kept) == std::ssize(cards_)) {
      ++seat_->statistics.teams_reused;
      co_return;
    }
    pool_.give_back(take_seat(), Seat::State::retired);
  }

  std::vector<Place> places(cards_.size());
  std::ranges::transform(cards_, places.begin(), &Card::place);
  seat_ =
      &pool_.add(members_, cards_[0].fresh, {std::make_shared<const Layout>(places), flat_.self});
  ++seat_->statistics.teams_formed;
  if (seat_->hierarchy.layout->most_on_a_node() > 1) co_await share_memory();
  if (context_.policy.bcast != BcastMode::off &&
      seat_->hierarchy.layout->node_count() >= context_.policy.bcast_min_nodes) {
    co_await join_multicast();
  }
}

Task Forming::share_memory() {
  Hierarchy& team = seat_->hierarchy;
  const std::span<const Rank> members = team.layout->members_of(team.node);
  SharedMemory::Handle handle;
  if (members.size() > 1) {
    if (!team.is_leader) {
      context_.receive(members[0], writable_bytes_of(handle));
      co_await context_.messages();
    }
    Result<SharedMemory> memory =
        team.is_leader ? SharedMemory::allocate(NodeSegment::size_for(*team.layout, team.node))
                       : SharedMemory::map(handle);
    if (memory) {
      handle = memory->handle();
      team.segment.emplace(team.memory.emplace(std::move(*memory)).data(), *team.layout, team.self);
    } else {
      object(memory.error().message);
    }
    if (team.is_leader) {
      for (const Rank member : members.subspan(1)) context_.send(member, bytes_of(handle));
      co_await context_.messages();
    }
  }
  co_await agree();
  if (objection_.empty()) co_return;
  if (team.self == 0) {
    fall_back("node_segment", "collectives use messages in place of shared memory: " + objection_);
  }
  objection_.clear();
  team = Hierarchy(flat_.layout, flat_.self);
}

Task Forming::join_multicast() {
  Hierarchy& team = seat_->hierarchy;
  if (team.is_leader) co_await join_as_leader();
  co_await agree();
  team.has_multicast = objection_.empty();
  team.veto = objection_;
  if (team.has_multicast) co_return;
  team.multicast.reset();
  if (context_.policy.bcast != BcastMode::multicast) {
    if (team.self == 0 && !group_has_warned_)
      fall_back("bcast", "broadcasts do without multicast: " + objection_);
    co_return;
  }
  if (team.self == 0) {
    log(LogLevel::error,
        "collectives cannot use multicast, which FI_WEFT_BCAST=multicast demands (auto would do "
        "without): {}",
        objection_);
  }
  co_await barrier(context_);  // Nobody may end the job before the cause is out.
}

Task Forming::join_as_leader() {
  Hierarchy& team = seat_->hierarchy;
  const Layout& layout = *team.layout;
  const bool is_off = process_settings()->bcast == BcastMode::off;
  const Result<Broadcaster*> broadcaster =
      is_off ? Result<Broadcaster*>(nullptr) : pool_.broadcaster();
  object(is_off ? "it has FI_WEFT_BCAST=off; give all ranks one value" : obstacle_of(broadcaster));

  // The exchange has a block for every member, of which only the leaders' are filled.
  std::vector<Address> addresses(layout.size());
  if (objection_.empty()) addresses[layout.start_of(team.node)] = (*broadcaster)->address();
  context_.hierarchy = &team;
  co_await allgather_among_leaders(context_, std::as_writable_bytes(std::span(addresses)));
  context_.hierarchy = &flat_;
  std::vector<Rank> leaders;
  for (std::uint32_t node = 0; node < layout.node_count(); ++node) {
    leaders.push_back(layout.leader_of(node));
    addresses[node] = addresses[layout.start_of(node)];
    if (addresses[node] == Address{}) co_return;
  }
  addresses.resize(leaders.size());

  Result<BroadcastGroup> group =
      (*broadcaster)
          ->join({.members = addresses,
                  .key = seat_->id,
                  .require_multicast = context_.policy.bcast == BcastMode::multicast,
                  .labels = leaders,
                  .count_calls = false});
  if (!group) co_return object(group.error().message);
  // The lanes may fail to join two members that the messenger joins.
  const Time give_up = Clock::now() + process_settings()->bcast_probe_timeout + forming_allowance;
  const auto is_decided = [joined = &*group, give_up] {
    joined->poll({});
    return joined->state() != GroupState::forming || Clock::now() > give_up;
  };
  co_await context_.until(is_decided);
  if (group->state() == GroupState::forming) {
    object(
        "the ranks do not all reach each other through their ports; run `weft doctor` under "
        "mpirun to find the odd one out");
  } else {
    objection_ = group->cause();
  }
  group_has_warned_ = group->state() == GroupState::tree;
  team.multicast = std::make_unique<GroupMulticast>(std::move(*group));
}

Task Forming::agree() {
  const Lowest lowest;
  const Rank nobody = flat_.layout->size();
  Rank objector = objection_.empty() ? nobody : flat_.self;
  co_await allreduce(context_, bytes_of(objector).data(), writable_bytes_of(objector), lowest);
  if (objector == nobody) co_return;
  std::array<char, 1024> text{};
  objection_.copy(text.data(), text.size() - 1);
  co_await broadcast(context_, writable_bytes_of(text), objector);
  objection_.assign(text.begin(), std::ranges::find(text, '\0'));
}

void Forming::object(std::string_view cause) {
  if (!cause.empty()) objection_ = fmt::format("rank {}: {}", flat_.self, cause);
}

}  // namespace weft::coll
