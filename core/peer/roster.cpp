#include "core/peer/roster.hpp"

#include "core/base/log.hpp"

namespace weft::peer {

Peer* Roster::resolve(PeerId id) {
  const auto address = table_.lookup(id);
  if (!address) return nullptr;
  Peer& peer = get(*address);
  ids_used_ = std::max<std::size_t>(ids_used_, id + 1);
  by_id_.resize(ids_used_);
  peer.id = id;
  return by_id_[id] = &peer;
}

Peer& Roster::get(const lane::EndpointAddress& address) {
  if (Peer* peer = find(address.endpoint)) return *peer;
  Peer& peer = *peers_.emplace_back(factory_());
  peer.address = address;
  by_endpoint_[address.endpoint] = &peer;
  return peer;
}

Peer* Roster::find(std::uint64_t endpoint) const {
  const auto found = by_endpoint_.find(endpoint);
  return found == by_endpoint_.end() ? nullptr : found->second;
}

void Roster::forget(PeerId id, std::uint64_t endpoint) {
  if (id < by_id_.size()) by_id_[id] = nullptr;
  if (Peer* peer = find(endpoint); peer != nullptr && peer->id == id) peer->id = any_peer;
}

Traffic& Roster::total_of(const Peer& peer, Path path) {
  if (path == Path::self) return statistics_.self;
  Lane lane = peer.connection_lane.value_or(Lane::ud);
  if (path != Path::connection) lane = path == Path::shm ? Lane::shm : Lane::ud;
  return statistics_.lanes.at(static_cast<std::size_t>(lane));
}

// The fast path counts only in the peer. What was counted while it had no path goes to the next.
void Roster::account(Peer& peer) {
  if (peer.path == Path::none) return;
  Traffic& total = total_of(peer, peer.path);
  total.messages += peer.sent.messages - peer.accounted.messages;
  total.bytes += peer.sent.bytes - peer.accounted.bytes;
  peer.accounted = peer.sent;
}

void Roster::set_path(Peer& peer, Path path) {
  if (peer.failed() || peer.path == path) return;
  account(peer);
  peer.path = path;
}

void Roster::count_fetched(Peer& peer, std::uint64_t bytes) {
  total_of(peer, peer.path == Path::shm ? Path::shm : Path::connection).bytes += bytes;
  peer.sent.bytes += bytes;
  peer.accounted.bytes += bytes;
}

void Roster::update_statistics() {
  statistics_.peers.clear();
  for (const auto& peer : peers_) {
    account(*peer);
    statistics_.peers.push_back({.endpoint = peer->address.endpoint,
                                 .sent = peer->accounted,
                                 .retransmits = peer->flow != nullptr ? peer->flow->retransmits : 0,
                                 .failed = peer->explained});
  }
}

std::string Roster::name_of(Peer& peer) {
  const PeerId id = id_of(peer);
  if (id == any_peer) return "a peer";
  const std::string name = names_ ? names_(id) : "";
  return name.empty() ? fmt::format("peer {}", id) : name;
}

void Roster::fail(Peer& peer, Status fate, std::string_view reason) {
  if (peer.failed()) return;
  set_path(peer, Path::none);
  peer.fate = fate;
  peer.failure =
      fmt::format("{} {} ({}): {}", fate == Status::unreachable ? "cannot reach" : "lost",
                  name_of(peer), lane::describe(peer.address), reason);
  newly_failed_.push_back(&peer);
}

Status Roster::explain(Peer& peer) {
  if (explaining_ && !std::exchange(peer.explained, true)) {
    ++statistics_.peers_failed;
    log_line(LogLevel::error, peer.failure);
  }
  return peer.fate;
}

}  // namespace weft::peer
