#include "core/bcast/agreement.hpp"

#include <algorithm>
#include <utility>

namespace weft::bcast {
namespace {

constexpr Duration first_probe_interval = std::chrono::milliseconds(1);
/// So many that heavy loss is not taken for a fabric without multicast.
constexpr int least_probes = 64;

Vote vote_in(const Packet& packet) { return {packet.count, std::string(as_text(packet.payload))}; }

bool is_ballot(const Packet& packet) {
  return packet.count > 0 && packet.count <= max_fragment_size;
}

}  // namespace

Agreement::Agreement(const Position& position, Network& network, AgreementOptions options)
    : position_(position),
      network_(network),
      options_(std::move(options)),
      vote_(options_.own),
      awaiting_joined_(position.children()),
      awaiting_heard_(position.children() & position.remote_edges()),
      heard_(position.is_top()) {}

bool Agreement::receive(const Packet& packet, std::optional<Edge> edge) {
  if (!edge) {
    if (packet.kind == Kind::probe) heard_ = true;
    return packet.kind == Kind::probe;
  }
  const bool from_parent = !position_.is_top() && *edge == 0;
  switch (packet.kind) {
    case Kind::joined:
      return count_vote(packet, *edge, awaiting_joined_);
    case Kind::heard:
      return count_vote(packet, *edge, awaiting_heard_);
    case Kind::last_call:
      if (from_parent && phase_ == Phase::probing) end_probing();
      return from_parent;
    case Kind::verdict:
      if (!from_parent || !is_ballot(packet) || phase_ == Phase::decided) return false;
      vote_ = vote_in(packet);
      decide();
      return true;
    default:
      return false;
  }
}

bool Agreement::count_vote(const Packet& vote, Edge edge, EdgeSet& awaited) {
  if ((awaited & edge_bit(edge)) == 0 || !is_ballot(vote)) return false;
  awaited &= ~edge_bit(edge);
  if (phase_ == Phase::decided) return true;
  vote_.fragment_size = std::min<std::size_t>(vote_.fragment_size, vote.count);
  if (vote_.veto.empty()) vote_.veto = as_text(vote.payload);
  return true;
}

void Agreement::advance(Time now) {
  if (phase_ == Phase::joining && awaiting_joined_ == 0) end_joining(now);
  if (phase_ != Phase::probing) return;
  if (awaiting_heard_ != 0 || !(heard_ || last_call_)) return probe(now);

  missed_probe_ = !heard_;
  if (missed_probe_) vote_.veto = options_.veto_if_unprobed;
  if (position_.is_top()) return decide();
  network_.send(0, ballot(Kind::heard));
  phase_ = Phase::waiting;
}

void Agreement::end_joining(Time now) {
  phase_ = position_.uses_multicast() && vote_.veto.empty() ? Phase::probing : Phase::waiting;
  if (!position_.is_top()) {
    network_.send(0, ballot(Kind::joined));
  } else if (phase_ == Phase::probing) {
    next_probe_ = now;
  } else {
    decide();
  }
}

void Agreement::probe(Time now) {
  if (now < next_probe_) return;
  if (probed_for_ >= options_.probe_timeout) return end_probing();
  network_.multicast({.kind = Kind::probe});
  // Intervals are added up, rather than the clock read, so a process that was stopped for a
  // while still sends all its probes.
  const Duration interval =
      std::min(probed_for_ + first_probe_interval, options_.probe_timeout / least_probes);
  probed_for_ += interval;
  next_probe_ = now + interval;
}

void Agreement::end_probing() {
  last_call_ = true;
  next_probe_ = never;
  network_.send_to_each(awaiting_heard_, {.kind = Kind::last_call});
}

void Agreement::decide() {
  phase_ = Phase::decided;
  next_probe_ = never;
  if (!vote_.veto.empty()) vote_.fragment_size = max_fragment_size;
  network_.send_to_each(position_.children(), ballot(Kind::verdict));
}

Packet Agreement::ballot(Kind kind) const {
  return {.kind = kind,
          .flags = {.veto = !vote_.veto.empty()},
          .count = static_cast<std::uint32_t>(vote_.fragment_size),
          .payload = as_payload(vote_.veto)};
}

}  // namespace weft::bcast
