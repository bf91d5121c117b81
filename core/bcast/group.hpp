#pragma once

#include <cstdint>
#include <vector>

#include "core/bcast/channel.hpp"
#include "core/bcast/links.hpp"
#include "core/bcast/member.hpp"
#include "weft/broadcast.hpp"

namespace weft {

namespace bcast {

/// What every member works out alike from the list of addresses.
struct Roster {
  static Result<Roster> make(const GroupOptions& options, const Address& own);

  std::uint64_t id = 0;
  std::uint64_t leaders = 0;  ///< A hash of the leaders' addresses, in any order.
  Position position;
  std::vector<lane::EndpointAddress> neighbours = {};  ///< By edge.
};

}  // namespace bcast

/// A Member, wired to the links and to a channel. The Broadcaster's lock guards it.
class BroadcastGroup::Impl final : private bcast::Network {
 public:
  Impl(Broadcaster::Impl& owner, bcast::Links& links, const bcast::Roster& roster,
       bcast::Channel::Share channel, bcast::MemberOptions options)
      : engine(owner),
        member(roster.position, *this, std::move(options)),
        links_(links),
        envelope_{roster.id, roster.position.self()},
        neighbours_(roster.neighbours),
        channel_(std::move(channel)) {}

  std::uint64_t id() const { return envelope_.group; }
  void release_channel() { channel_.reset(); }
  /// Tells the member of the neighbours that have failed. True if that fails the group.
  bool note_failures();

  Broadcaster::Impl& engine;
  bcast::Member member;
  // The engine's notes.
  bool counts_calls = true;
  bool awaits_advance = false;
  bool warned_of_silence = false;
  GroupState reported_state = GroupState::forming;
  std::uint64_t counted_repairs = 0;

 private:
  bool multicast(const bcast::Packet& packet) override {
    return channel_ == nullptr || channel_->send(envelope_, packet);
  }
  void send(bcast::Edge edge, const bcast::Packet& packet) override {
    links_.send(neighbours_[edge], envelope_, packet);
  }

  bcast::Links& links_;
  bcast::Envelope envelope_;
  std::vector<lane::EndpointAddress> neighbours_;  ///< By edge.
  bcast::Channel::Share channel_;
};

}  // namespace weft
