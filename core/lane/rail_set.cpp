#include "core/lane/rail_set.hpp"

#include <algorithm>
#include <bit>

#include "core/base/events.hpp"
#include "core/base/log.hpp"
#include "core/memory/remote_buffer.hpp"
#include "core/topo/choice.hpp"
#include "core/topo/rail_plan.hpp"

namespace weft::lane {
namespace {

using Health = Rail::Health;

/// Bounds what a flapping link adds to the statistics.
constexpr std::size_t max_recorded_moves = 256;

std::string_view remedy_for(Health health) {
  return health == Health::down ? "Check its cable and switch, and run `weft doctor`"
                                : "See the kernel log, and run `weft doctor`";
}

/// The 32 bits by which an address names a second port, or 0 if they would not do.
std::uint32_t short_name_of(const verbs::Port& port, const verbs::Port& first) {
  if (port.link_layer == verbs::LinkLayer::ethernet) {
    return verbs::ipv4_address(port.gid).value_or(0);
  }
  return port.needs_grh || first.needs_grh ? 0 : port.lid;
}

}  // namespace

Result<std::unique_ptr<RailSet>> RailSet::open(const Rail::Context& context, Introduction& self) {
  const Settings& settings = context.settings;
  auto choices = topo::choose_rails(settings);
  if (!choices) return fail(choices);
  std::unique_ptr<RailSet> set(
      new RailSet(std::clamp<unsigned>(settings.max_rails, 1, memory::max_stripes)));
  for (topo::RailChoice& choice : *choices) {
    const std::string name = choice.port.name();
    auto rail = Rail::open(set->size(), std::move(choice.port), context);
    if (set->size() == 0) {
      if (const Result<> ready = rail ? (*rail)->listen() : fail(rail); !ready) return fail(ready);
    } else if (!rail) {
      fall_back("rail", fmt::format("going on without port {}: {}", name, rail.error().message));
      continue;
    }
    set->rails_.push_back({std::move(*rail), choice.distance, choice.subnet});
    set->report_.rails.push_back({.port = name});
  }
  set->describe(self, settings);
  return set;
}

void RailSet::describe(Introduction& self, const Settings& settings) {
  const Rail& first = (*this)[0];
  const verbs::Port& port = first.port();
  EndpointAddress& address = self.address;
  const std::uint32_t second_port = size() > 1 ? short_name_of((*this)[1].port(), port) : 0;
  if (second_port != 0 && (*this)[1].reserve_number()) {
    address.second_port = second_port;
    address.second_queue_pair = verbs::raw((*this)[1].datagrams().number());
    if (rails_[1].subnet != rails_[0].subnet) {
      address.flags |= EndpointAddress::second_on_other_subnet;
    }
  }
  follow_plan();
  table_.version = 0;

  // A datagram that is sent again by another port must fit there too.
  ibv_mtu mtu = port.mtu;
  for (const Entry& entry : rails_) mtu = std::min(mtu, entry.rail->port().mtu);
  address.mtu_log2 = std::countr_zero(verbs::mtu_bytes(mtu));
  address.lid = port.lid;
  address.pkey = port.pkey;
  address.gid = port.gid.bytes;
  address.queue_pair = table_.entries[0].queue_pair;
  self.details.xrc_group = first.xrc_domain().job_id();
  if (port.link_layer == verbs::LinkLayer::ethernet)
    address.flags |= EndpointAddress::over_ethernet;
  if (settings.lanes.ud) address.flags |= EndpointAddress::bit(Lane::ud);
  if (settings.lanes.rc) address.flags |= EndpointAddress::bit(Lane::rc);
  if (self.details.xrc_group != 0) address.flags |= EndpointAddress::bit(Lane::xrc);
}

// True if the table has changed.
bool RailSet::follow_plan() {
  std::vector<topo::RailFacts> facts;
  facts.reserve(size());
  for (const Entry& entry : rails_) {
    facts.push_back({.works = entry.rail->health() == Health::up && !entry.refused,
                     .listens = entry.rail->listens() || entry.wanted,
                     .distance = entry.distance,
                     .subnet = entry.subnet});
  }
  const std::vector<RailRole> plan = topo::plan_rails(facts, max_rails_);
  PortTable table{.version = table_.version + 1, .count = static_cast<std::uint32_t>(size())};
  for (std::size_t i = 0; i < size(); ++i) {
    Rail& rail = (*this)[i];
    PortEntry& entry = table.entries.at(i);
    entry.role = plan[i];
    if (const Result<> ready = entry.listens() ? rail.listen() : Result<>(); !ready) {
      rail.examine();
      rails_[i].refused = true;
      if (rail.health() == Health::up) {
        fall_back("rail", fmt::format("going on without port {} for now: {}", rail.port().name(),
                                      ready.error().message));
      }
      return follow_plan();
    }
    entry.gid = rail.port().gid;
    entry.subnet = rails_[i].subnet;
    entry.queue_pair = verbs::raw(rail.datagrams().number());
    entry.lid = rail.port().lid;
    entry.gigabits = static_cast<std::uint16_t>(rail.port().gigabits_per_second);
  }
  primary_ = nullptr;
  for (const Entry& entry : rails_) {
    Rail& rail = *entry.rail;
    const bool is_better = primary_ == nullptr || rail.health() < primary_->health();
    if (rail.listens() && is_better) primary_ = &rail;
  }
  if (table.entries == table_.entries) return false;
  table_ = table;
  return true;
}

bool RailSet::has_news() const {
  return replan_ || std::ranges::any_of(rails_, [](const Entry& entry) {
           return entry.rail->health() != entry.reviewed || entry.rail->has_new_address();
         });
}

bool RailSet::review(const std::function<void(Rail&)>& end_connections) {
  replan_ = false;
  std::vector<std::pair<const Entry*, Health>> news;
  for (Entry& entry : rails_) {
    Rail& rail = *entry.rail;
    const Health health = rail.health();
    if (health != entry.reviewed) news.emplace_back(&entry, health);
    if (rail.take_address_change()) {
      end_connections(rail);
      fall_back("address", fmt::format("port {} {}", rail.port().name(), rail.problem()));
    }
    if (health >= Health::broken && health != entry.reviewed) {
      end_connections(rail);
      entry.wanted |= rail.listens();
      rail.close_queues();
    }
    entry.reviewed = health == Health::broken ? Health::up : health;
  }
  const PortTable before = table_;
  const bool changed = follow_plan();
  for (const auto& [entry, health] : news) explain(*entry, health, before);
  return changed;
}

void RailSet::explain(const Entry& entry, Health health, const PortTable& before) {
  const Rail& rail = *entry.rail;
  const std::string name = rail.port().name();
  const auto is_active = [&](const PortTable& table) {
    return table.entries.at(rail.index()).role == RailRole::active;
  };
  if (health == Health::up) {
    log(LogLevel::info, "port {} is up", name);
    record_event("port_up", "port " + name + " is up", name);
    const auto stand_in = std::ranges::find_if(before.ports(), &PortEntry::listens);
    if (is_active(table_) && stand_in != before.ports().end()) {
      record_move(stand_in - before.ports().begin(), rail.index(), "port " + name + " is up");
    }
    return;
  }
  const std::string event = fmt::format("port {} {}", name, rail.problem());
  if (health != Health::broken) record_event("port_down", event, name);
  if (!is_active(before)) return log(LogLevel::info, "standby {}", event);
  if (health == Health::broken) {
    return fall_back("queues", fmt::format("{}, so its queues are made anew, and what they held is "
                                           "sent again. {}",
                                           event, remedy_for(health)));
  }
  if (primary_ != nullptr && primary_->health() == Health::up) {
    record_move(rail.index(), primary_->index(), event);
    return fall_back("failover", fmt::format("{}, so its traffic moves to {}. {}", event,
                                             primary_->port().name(), remedy_for(health)));
  }
  if (all_gone()) return;  // That fails the peers, with a message each.
  warn_once("port_down",
            fmt::format("{}, and no other port works; waiting for one to come back. {}", event,
                        remedy_for(health)));
}

void RailSet::housekeep() {
  for (Entry& entry : rails_) {
    if (entry.rail->health() == Health::down) entry.rail->examine();
    replan_ |= std::exchange(entry.refused, false);
  }
}

void RailSet::wake(std::uint64_t subnet) {
  for (Entry& entry : rails_) {
    const PortEntry& port = table_.entries.at(entry.rail->index());
    if (port.subnet != subnet || port.role == RailRole::down) continue;
    replan_ |= !port.listens();
    entry.wanted = true;
    return;
  }
}

void RailSet::wake_standby() {
  const auto ports = table_.ports();
  const auto standby = std::ranges::find(ports, RailRole::standby, &PortEntry::role);
  if (standby == ports.end() || std::ranges::count_if(ports, &PortEntry::listens) > 1) return;
  replan_ = rails_[standby - ports.begin()].wanted = true;
}

std::string RailSet::problems() const {
  std::string text;
  for (const Entry& entry : rails_) {
    const Rail& rail = *entry.rail;
    if (rail.health() == Health::up && !rail.has_ever_moved()) continue;
    text += fmt::format("This node's port {} {}. ", rail.port().name(), rail.problem());
  }
  return text;
}

bool RailSet::all_gone() const {
  return std::ranges::all_of(
      rails_, [](const Entry& entry) { return entry.rail->health() == Health::gone; });
}

std::string RailSet::why_all_gone() const {
  return fmt::format("no port is left. {}{}", problems(), remedy_for(Health::gone));
}

void RailSet::record_move(std::size_t from, std::size_t to, std::string cause) {
  const auto now = std::chrono::system_clock::now();
  RailMove move{now, report_.rails[from].port, report_.rails[to].port, std::move(cause)};
  std::vector<RailMove>& moves = report_.moves;
  // One event moves many peers.
  const bool repeats = !moves.empty() && now - moves.back().time < std::chrono::seconds(2) &&
                       std::tie(move.from, move.to, move.cause) ==
                           std::tie(moves.back().from, moves.back().to, moves.back().cause);
  if (!repeats && moves.size() < max_recorded_moves) moves.push_back(std::move(move));
}

RailReport RailSet::report() {
  for (std::size_t i = 0; i < size(); ++i) report_.rails[i].role = table_.entries.at(i).role;
  return report_;
}

}  // namespace weft::lane
