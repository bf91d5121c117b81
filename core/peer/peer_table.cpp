#include "core/peer/peer_table.hpp"

#include "core/base/log.hpp"
#include "core/peer/connection.hpp"

namespace weft::peer {
namespace {

constexpr std::size_t remembered_departures = 4096;

}  // namespace

Peer* PeerTable::resolve(PeerId id) {
  const auto address = table_.lookup(id);
  if (!address) return nullptr;
  Peer& peer = get(*address);
  ids_used_ = std::max<std::size_t>(ids_used_, id + 1);
  by_id_.resize(ids_used_);
  peer.id = id;
  return by_id_[id] = &peer;
}

Peer& PeerTable::get(const lane::EndpointAddress& address) {
  if (Peer* peer = find(address.endpoint)) return *peer;
  Peer& peer = *peers_.emplace_back(factory_());
  peer.address = address;
  by_endpoint_[address.endpoint] = &peer;
  if (std::ranges::find(freed_, address.endpoint) != freed_.end()) {
    fail(peer, Status::peer_failed, "it has closed its endpoint, or was given up earlier");
  }
  return peer;
}

Peer* PeerTable::find(std::uint64_t endpoint) const {
  const auto found = by_endpoint_.find(endpoint);
  return found == by_endpoint_.end() ? nullptr : found->second;
}

void PeerTable::on_removed(PeerId id, std::uint64_t endpoint) {
  if (id < by_id_.size()) by_id_[id] = nullptr;
  if (Peer* peer = find(endpoint); peer != nullptr && peer->id == id) peer->id = any_peer;
}

Traffic& PeerTable::total_of(const Peer& peer, Outlet outlet) {
  if (outlet == Outlet::self) return statistics_.self;
  Lane lane = peer.reach.connection_lane.value_or(Lane::ud);
  if (outlet != Outlet::connection) lane = outlet == Outlet::shm ? Lane::shm : Lane::ud;
  return statistics_.lanes.at(static_cast<std::size_t>(lane));
}

// The fast path counts only in the peer. What was counted while it had no outlet goes to the next.
void PeerTable::account(Peer& peer) {
  const auto add_to = [&](Traffic& total) {
    total.messages += peer.sent.messages - peer.accounted.messages;
    total.bytes += peer.sent.bytes - peer.accounted.bytes;
  };
  if (peer.outlet == Outlet::none) return;
  add_to(total_of(peer, peer.outlet));
  if (peer.outlet == Outlet::ud) add_to(rails_->rails[peer.reach.flow->queue->rail()].sent);
  if (peer.outlet == Outlet::connection) {
    add_to(rails_->rails[peer.connections.outbound->path.local].sent);
  }
  peer.accounted = peer.sent;
}

void PeerTable::set_outlet(Peer& peer, Outlet outlet) {
  if (peer.failed() || peer.outlet == outlet) return;
  account(peer);
  peer.outlet = outlet;
}

void PeerTable::choose_outlet(Peer& peer) {
  using enum LaneSwitch::Outbound;
  const Connection* outbound = peer.connections.outbound;
  const auto way = outbound != nullptr ? outbound->traffic.outbound() : datagrams;
  const bool is_held =
      peer.recovery.replay.holds() || way == held || (way == datagrams && !peer.reach.may_use_ud);
  if (is_held) return set_outlet(peer, Outlet::none);
  set_outlet(peer, way == connection ? Outlet::connection : Outlet::ud);
}

void PeerTable::count_fetched(Peer& peer, std::uint64_t bytes) {
  total_of(peer, peer.outlet == Outlet::shm ? Outlet::shm : Outlet::connection).bytes += bytes;
  peer.sent.bytes += bytes;
  peer.accounted.bytes += bytes;
}

PeerStatistics PeerTable::statistics_of(const Peer& peer) {
  return {.endpoint = peer.address.endpoint,
          .sent = peer.accounted,
          .retransmits = peer.reach.flow != nullptr ? peer.reach.flow->retransmits : 0,
          .failed = peer.fate.explained,
          .waited_us = static_cast<std::uint64_t>(peer.waited / std::chrono::microseconds(1))};
}

void PeerTable::update_statistics() {
  statistics_.peers = freed_statistics_;
  for (const auto& peer : peers_) {
    account(*peer);
    statistics_.peers.push_back(statistics_of(*peer));
  }
}

std::string PeerTable::name_of(Peer& peer) {
  const PeerId id = id_of(peer);
  if (id == any_peer) return "a peer";
  const std::string name = names_ ? names_(id) : "";
  return name.empty() ? fmt::format("peer {}", id) : name;
}

void PeerTable::fail(Peer& peer, Status status, std::string_view reason) {
  if (peer.failed()) return;
  set_outlet(peer, Outlet::none);
  peer.fate.status = status;
  peer.fate.text =
      fmt::format("{} {} ({}): {}", status == Status::unreachable ? "cannot reach" : "lost",
                  name_of(peer), lane::describe(peer.address), reason);
  newly_failed_.push_back(&peer);
}

Status PeerTable::explain(Peer& peer) {
  if (explaining_ && !std::exchange(peer.fate.explained, true)) {
    ++statistics_.peers_failed;
    log_line(LogLevel::error, peer.fate.text);
  }
  return peer.fate.status;
}

void PeerTable::free_departed(const std::function<bool(Peer&)>& release) {
  std::erase_if(peers_, [&](const std::unique_ptr<Peer>& peer) {
    if (!has_departed(*peer)) return false;
    const PeerStatistics row = statistics_of(*peer);
    if (!release(*peer)) return false;
    if (!settings_.stats.empty()) freed_statistics_.push_back(row);
    freed_.resize(std::min(freed_count_ + 1, remembered_departures));
    freed_[freed_count_++ % remembered_departures] = row.endpoint;
    by_endpoint_.erase(row.endpoint);
    return true;
  });
}

}  // namespace weft::peer
