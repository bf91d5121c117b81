#include "core/cm/in_band_engine.hpp"

#include <algorithm>

namespace weft::cm {

std::uint8_t timeout_exponent(Duration duration) {
  std::uint8_t exponent = 0;
  while (exponent < 31 && timeout_of(exponent) < duration) ++exponent;
  return exponent;
}

InBandEngine::InBandEngine(InBandOptions options)
    : options_(std::move(options)),
      random_state_(options_.self),
      last_id_(static_cast<std::uint32_t>(next_random())) {}

std::uint64_t InBandEngine::next_random() {
  // The upper half of a linear congruential generator is plenty for jitter and PSNs.
  random_state_ = random_state_ * 6364136223846793005 + 1442695040888963407;
  return random_state_ >> 32;
}

verbs::QpParameters InBandEngine::local_parameters() const {
  constexpr int most_reads = 16;
  const verbs::Port& port = options_.port;
  verbs::QpParameters parameters{.port = port.number,
                                 .pkey_index = port.pkey_index,
                                 .mtu = port.mtu,
                                 .responder_resources = most_reads,
                                 .initiator_depth = most_reads};
  if (port.device) {
    const ibv_device_attr& limits = port.device->attributes();
    parameters.responder_resources = std::min(limits.max_qp_rd_atom, UINT8_MAX);
    parameters.initiator_depth = std::min(limits.max_qp_init_rd_atom, UINT8_MAX);
    parameters.access = port.device->remote_access();
  }
  return parameters;
}

Connection& InBandEngine::create(const Service& service, State state, PeerKey peer) {
  while (++last_id_ == 0 || ids_.contains(CommunicationId{last_id_})) {
  }
  Connection& id = ids_[CommunicationId{last_id_}];
  id.local_id_ = CommunicationId{last_id_};
  id.state_ = state;
  id.type_ = service.type;
  id.service_id_ = service.id;
  id.exclusive_ = service.exclusive && service.type == QpType::rc;
  id.peer_ = peer;
  id.transaction_id_ = next_random() << 32 | last_id_;
  id.parameters_ = local_parameters();
  id.parameters_.qkey = service.qkey;
  if (service.type == QpType::rc || service.type == QpType::uc) {
    id.parameters_.receive_psn = verbs::Psn{static_cast<std::uint32_t>(next_random() & 0xFFFFFF)};
  }
  if (state == State::listening) return id;
  ++ids_per_peer_[peer];
  if (id.exclusive_) exclusive_[{peer, service.id}] = &id;
  return id;
}

void InBandEngine::erase(Connection& id) {
  if (id.state_ != State::listening && --ids_per_peer_[id.peer_] == 0)
    ids_per_peer_.erase(id.peer_);
  const CommunicationId key = id.local_id_;
  ids_.erase(key);
}

void InBandEngine::forget(PeerKey peer) {
  for (auto next = ids_.begin(); next != ids_.end() && knows(peer);) {
    Connection& id = (next++)->second;
    if (id.peer_ != peer || !id.released_) continue;
    enter(id, State::closed);
    erase(id);
  }
}

Connection* InBandEngine::find(CommunicationId local_id, PeerKey peer) {
  const auto found = ids_.find(local_id);
  if (found == ids_.end()) return nullptr;
  Connection& id = found->second;
  return id.peer_ == peer && id.state_ != State::listening ? &id : nullptr;
}

/// The connected id that both numbers name. Before the reply, the peer's number is unknown.
Connection* InBandEngine::find(CommunicationId local_id, CommunicationId remote_id, PeerKey peer) {
  Connection* id = find(local_id, peer);
  if (id == nullptr || id->type_ == QpType::ud) return nullptr;
  return id->state_ == State::request_sent || id->remote_id_ == remote_id ? id : nullptr;
}

Connection* InBandEngine::find_incoming(CommunicationId remote_id, PeerKey peer) {
  const auto found = incoming_.find({peer, remote_id});
  return found == incoming_.end() ? nullptr : found->second;
}

Connection* InBandEngine::find_listener(std::uint64_t service_id) {
  const auto found = listeners_.find(service_id);
  return found == listeners_.end() ? nullptr : found->second;
}

void InBandEngine::enter(Connection& id, State state) {
  if (id.state_ == State::request_received) {
    const auto listener = ids_.find(id.listener_);
    if (listener != ids_.end()) ++listener->second.backlog_room_;
  }
  if (id.state_ == State::disconnecting) --disconnecting_;
  if (state == State::disconnecting) ++disconnecting_;
  if (state >= State::disconnecting && std::exchange(id.exclusive_, false)) {
    exclusive_.erase({id.peer_, id.service_id_});
  }
  if (state == State::closed && id.incoming_) incoming_.erase({id.peer_, id.remote_id_});
  id.state_ = state;
  set_timer(id, never);
}

void InBandEngine::enter_time_wait(Connection& id, Time now) {
  enter(id, State::time_wait);
  set_timer(id, now + options_.time_wait);
}

void InBandEngine::set_timer(Connection& id, Time time) {
  if (id.timer_ != never) timers_.erase({id.timer_, id.local_id_});
  id.timer_ = time;
  if (time != never) timers_.emplace(time, id.local_id_);
}

void InBandEngine::tick(Time now) {
  while (!timers_.empty() && timers_.begin()->first <= now) {
    expire(ids_.at(timers_.begin()->second), now);
  }
}

void InBandEngine::expire(Connection& id, Time now) {
  if (id.state_ == State::time_wait) {
    enter(id, State::closed);
    if (id.type_ != QpType::ud) report(id, EventKind::timewait_exit);
    if (id.released_) erase(id);
  } else if (now < id.give_up_) {
    resend(id);
    id.retry_interval_ = std::min(2 * id.retry_interval_, options_.longest_retry);
    schedule_retry(id, now);
  } else if (id.state_ == State::disconnecting) {
    enter_time_wait(id, now);
    report(id, EventKind::disconnected, {}, RejectReason::timeout);
  } else {
    refuse(id, {.answered = Answered::other, .reason = RejectReason::timeout}, now);
    report(id, EventKind::unreachable);
  }
}

void InBandEngine::send_once(Connection& id, const MessageBody& body) const {
  id.last_sent_ = encode({.transaction_id = id.transaction_id_, .body = body});
  options_.send(id.peer_, id.last_sent_);
}

void InBandEngine::send_until_answered(Connection& id, const MessageBody& body, Time now) {
  send_once(id, body);
  id.retry_interval_ = options_.first_retry;
  id.give_up_ = now + options_.patience;
  schedule_retry(id, now);
}

void InBandEngine::schedule_retry(Connection& id, Time now) {
  // Between 3/4 and 5/4 of the interval, so that ids which started together drift apart.
  const auto share = static_cast<Duration::rep>(768 + next_random() % 512);
  const Duration wait = std::max(id.retry_interval_ * share / 1024, Duration(1));
  set_timer(id, std::min(now + wait, id.give_up_));
}

void InBandEngine::resend(const Connection& id) {
  ++counters_.retransmissions;
  options_.send(id.peer_, id.last_sent_);
}

void InBandEngine::report(Connection& id, EventKind kind, std::span<const std::byte> private_data,
                          RejectReason reason) {
  if (id.released_) return;
  events_.emplace_back(id.local_id_,
                       InBandEvent{kind, &id, reason, {private_data.begin(), private_data.end()}});
}

std::optional<InBandEvent> InBandEngine::pop_event() {
  while (!events_.empty()) {
    auto entry = std::move(events_.front());
    events_.pop_front();
    const auto id = ids_.find(entry.first);
    if (id != ids_.end() && !id->second.released_) return std::move(entry.second);
  }
  return std::nullopt;
}

}  // namespace weft::cm
