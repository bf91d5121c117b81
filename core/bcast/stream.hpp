#pragma once

#include <algorithm>
#include <optional>

#include "core/base/clock.hpp"
#include "core/bcast/announcer.hpp"
#include "core/bcast/recovery.hpp"
#include "core/bcast/reports.hpp"
#include "core/bcast/window.hpp"

namespace weft::bcast {

/// Carries a group's one sequence of fragments to every member.
///
/// Within a node each fragment is pushed along the tree's edges. The leader multicasts those that
/// began on its node, once each. Without multicast they are pushed along every edge.
class Stream {
 public:
  Stream(const Position& position, Network& network);

  /// Until then fragments are kept, but not passed on.
  void start(bool multicast);

  /// Whether the slowest member leaves room for one more fragment.
  bool has_room() const { return window_.received() < reports_.others().consumed + window_size; }
  /// Appends a fragment. There must be room, and nothing left to consume.
  void publish(std::span<const std::byte> bytes, bool last);
  /// For a call in which every member knows who sends which fragment. Sends this one without
  /// waiting for those before it. False if it must be tried again.
  bool publish_ahead(Sequence sequence, std::span<const std::byte> bytes, Time now);
  /// In such a call, asks `sender` for those of its fragments that multicast should have brought.
  void ask(Sequence first, Sequence end, Rank sender);
  /// No fragment from here on can exist yet.
  Sequence horizon() const {
    return std::min(window_.limit(), reports_.others().consumed + window_size);
  }
  Sequence consumed() const { return window_.consumed(); }
  /// How long silence or a gap may last before it is taken for a loss.
  Duration patience() const;

  const Fragment* front() const { return window_.front(); }
  void pop() { window_.pop(); }
  /// This member will neither publish nor consume again, and needs no more multicast.
  void leave() { left_ = true; }

  /// `edge` is empty for a multicast packet. False if the packet breaks the protocol.
  bool receive(const Packet& packet, Rank sender, std::optional<Edge> edge, Time now);

  /// Sends what is due. Call it after any other call, and at the deadline.
  void advance(Time now);
  Time deadline() const;

  bool has_unconsumed() const {
    return front() != nullptr || recovery_.known() > window_.consumed();
  }
  const Reports& reports() const { return reports_; }
  const Recovery& recovery() const { return recovery_; }

 private:
  bool receive_data(const Packet& data, Rank sender, std::optional<Edge> edge, Time now);
  bool receive_announcement(const Packet& announcement, std::optional<Edge> edge, Time now);
  bool receive_request(const Packet& request, Edge edge);
  bool is_other_leader(Rank member) const;
  void multicast_own_fragments(Time now);
  void push_fragments();

  const Position& position_;
  Network& network_;
  Window window_;
  Reports reports_;
  Recovery recovery_;
  Announcer announcer_;
  bool started_ = false;
  bool multicasts_ = false;
  bool left_ = false;
  EdgeSet push_edges_ = 0;
  Sequence pushed_ = 0;
  Sequence multicast_ = 0;  ///< The first fragment that may still have to be multicast.
  Sequence own_end_ = 0;    ///< Follows the last fragment that began on this node.
  Time retry_at_ = never;
  Time retry_ahead_at_ = never;
};

}  // namespace weft::bcast
