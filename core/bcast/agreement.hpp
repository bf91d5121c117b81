#pragma once

#include <optional>
#include <string>

#include "core/base/clock.hpp"
#include "core/bcast/tree.hpp"

namespace weft::bcast {

/// What a set of members can do with multicast.
struct Vote {
  std::size_t fragment_size = max_fragment_size;
  std::string veto;  ///< Why they cannot use it; empty if they can.
};

struct AgreementOptions {
  Vote own;  ///< The outcome of this member's join.
  /// This member's veto, should no probe reach it.
  std::string veto_if_unprobed = "no multicast packet arrived";
  Duration probe_timeout = std::chrono::seconds(2);
};

/// Brings all members to one verdict on multicast.
///
///   1. `joined` votes climb the tree. A veto ends the matter.
///   2. Member 0 multicasts probes, and the leaders' `heard` votes climb the tree. When the
///      probes are used up, `last_call` makes those that have heard none vote against.
///   3. Member 0 alone decides, and its `verdict` descends the tree.
class Agreement {
 public:
  Agreement(const Position& position, Network& network, AgreementOptions options);

  /// `edge` is empty for a multicast packet. False if the packet breaks the protocol.
  bool receive(const Packet& packet, std::optional<Edge> edge);

  /// Sends what is due. Call it after any other call, and at the deadline.
  void advance(Time now);
  Time deadline() const { return next_probe_; }

  /// The whole group's vote, or null while there is none.
  const Vote* verdict() const { return phase_ == Phase::decided ? &vote_ : nullptr; }
  /// This member's veto if it heard no probe; otherwise empty.
  std::string missed_probe() const { return missed_probe_ ? options_.veto_if_unprobed : ""; }

 private:
  enum class Phase : std::uint8_t { joining, probing, waiting, decided };

  bool count_vote(const Packet& vote, Edge edge, EdgeSet& awaited);
  void end_joining(Time now);
  void probe(Time now);
  void end_probing();
  void decide();
  Packet ballot(Kind kind) const;

  const Position& position_;
  Network& network_;
  AgreementOptions options_;
  Vote vote_;
  Phase phase_ = Phase::joining;
  EdgeSet awaiting_joined_;
  EdgeSet awaiting_heard_;
  bool heard_;
  bool last_call_ = false;
  bool missed_probe_ = false;
  Time next_probe_ = never;
  Duration probed_for_{};
};

}  // namespace weft::bcast
