#include "core/bcast/stream.hpp"

#include <algorithm>

namespace weft::bcast {
namespace {

using std::chrono::microseconds;

// On a lossless fabric, silence or a gap is nearly always a descheduled process, and acting on it
// would only add packets.
constexpr Duration patience_when_lossless = microseconds(20'000);
constexpr Duration patience_when_lossy = microseconds(200);

constexpr Duration send_queue_retry = microseconds(100);

}  // namespace

Stream::Stream(const Position& position, Network& network)
    : position_(position),
      network_(network),
      reports_(position, network),
      recovery_(position, window_, network),
      announcer_(position, network) {}

void Stream::start(bool multicast) {
  started_ = true;
  multicasts_ = multicast && position_.uses_multicast();
  push_edges_ = position_.all_edges() & ~(multicast ? position_.remote_edges() : 0);
}

void Stream::publish(std::span<const std::byte> bytes, bool last) {
  Fragment& fragment = *window_.slot(window_.received());
  window_.fill(fragment, {.flags = {.last = last}, .subject = position_.self(), .payload = bytes});
  fragment.from_this_node = true;
  recovery_.filled(fragment, false);
  window_.pop();
}

bool Stream::publish_ahead(Sequence sequence, std::span<const std::byte> bytes, Time now) {
  retry_ahead_at_ = never;
  if (sequence >= horizon()) return false;
  const Packet data{.sequence = sequence, .subject = position_.self(), .payload = bytes};
  Fragment* fragment = window_.slot(sequence);
  if (fragment == nullptr || fragment->present()) return true;  // The members' sizes differ.
  const bool leaves_now = multicasts_ && sequence != window_.received();
  if (leaves_now) {
    if (!network_.multicast(data)) {
      retry_ahead_at_ = now + send_queue_retry;
      return false;
    }
    own_end_ = std::max(own_end_, sequence + 1);
    announcer_.restart(own_end_, now);
  }
  window_.fill(*fragment, data);
  fragment->from_this_node = true;
  fragment->multicast = leaves_now;
  recovery_.filled(*fragment, false);
  return true;
}

void Stream::ask(Sequence first, Sequence end, Rank sender) {
  if (multicasts_)
    recovery_.ask(std::max(first, window_.received()), std::min(end, horizon()), sender);
}

bool Stream::receive(const Packet& packet, Rank sender, std::optional<Edge> edge, Time now) {
  switch (packet.kind) {
    case Kind::data:
      return receive_data(packet, sender, edge, now);
    case Kind::announce:
      return receive_announcement(packet, edge, now);
    case Kind::request:
      return edge && receive_request(packet, *edge);
    case Kind::report:
      if (edge) reports_.receive(*edge, packet);
      return edge.has_value();
    default:
      return false;
  }
}

bool Stream::receive_data(const Packet& data, Rank sender, std::optional<Edge> edge, Time now) {
  if (data.sequence >= window_.limit() || data.subject >= position_.tree().size()) return false;
  if (!edge && !is_other_leader(sender)) return false;
  Fragment* fragment = window_.slot(data.sequence);
  if (fragment == nullptr) return true;
  if (!fragment->present()) {
    window_.fill(*fragment, data);
    fragment->came_by = edge ? edge_bit(*edge) : 0;
    fragment->from_this_node = edge && position_.neighbours()[*edge].same_node;
    recovery_.filled(*fragment, data.flags.repair);
  } else if (!edge) {
    recovery_.duplicated(*fragment);
  }
  if (!edge) {
    recovery_.learn(data.sequence + 1, sender, now + patience());
    announcer_.covered(data.sequence);
  }
  return true;
}

bool Stream::receive_announcement(const Packet& announcement, std::optional<Edge> edge, Time now) {
  if (announcement.sequence > window_.limit() || !is_other_leader(announcement.subject)) {
    return false;
  }
  recovery_.learn(announcement.sequence, announcement.subject, now);
  announcer_.covered(announcement.sequence);
  if (edge) network_.send_to_each(position_.remote_edges() & ~edge_bit(*edge), announcement);
  return true;
}

bool Stream::receive_request(const Packet& request, Edge edge) {
  const Sequence limit = window_.limit();
  if (request.count > window_size || request.sequence > limit ||
      request.sequence + request.count > limit || request.subject >= position_.tree().size()) {
    return false;
  }
  recovery_.serve(edge, request);
  return true;
}

bool Stream::is_other_leader(Rank member) const {
  const Tree& tree = position_.tree();
  return position_.uses_multicast() && member != position_.self() && member < tree.size() &&
         tree.is_leader(member);
}

void Stream::advance(Time now) {
  if (!started_) return;
  if (multicasts_) multicast_own_fragments(now);
  push_fragments();
  recovery_.advance(now);
  announcer_.covered(reports_.others().consumed);
  announcer_.advance(now, patience());
  if (left_) announcer_.conclude();
  reports_.update({.consumed = window_.consumed(), .lossy = recovery_.lossy(), .left = left_});
}

void Stream::multicast_own_fragments(Time now) {
  bool has_room = !left_;
  for (Sequence sequence = multicast_; sequence < window_.received(); ++sequence) {
    const Fragment* fragment = window_.slot(sequence);
    if (fragment != nullptr && fragment->from_this_node && !fragment->multicast) {
      has_room = has_room && network_.multicast(fragment->packet());
      // Even a fragment that cannot leave is announced, so that the tree brings it instead.
      if (has_room || sequence >= own_end_) {
        own_end_ = std::max(own_end_, sequence + 1);
        announcer_.restart(own_end_, now);
      }
    }
    if (has_room || left_) multicast_ = sequence + 1;
  }
  retry_at_ = multicast_ < window_.received() ? now + send_queue_retry : never;
}

void Stream::push_fragments() {
  if (push_edges_ == 0) return;
  for (; pushed_ < window_.received(); ++pushed_) {
    if (const Fragment* fragment = window_.slot(pushed_)) {
      network_.send_to_each(push_edges_ & ~fragment->came_by, fragment->packet());
    }
  }
}

Time Stream::deadline() const {
  if (!started_) return never;
  return std::min(
      {retry_at_, retry_ahead_at_, recovery_.deadline(), announcer_.deadline(patience())});
}

Duration Stream::patience() const {
  return recovery_.lossy() || reports_.others().lossy ? patience_when_lossy
                                                      : patience_when_lossless;
}

}  // namespace weft::bcast
