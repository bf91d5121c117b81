#pragma once

#include <deque>
#include <optional>
#include <string>

#include "core/bcast/agreement.hpp"
#include "core/bcast/shares.hpp"
#include "core/bcast/stream.hpp"
#include "weft/broadcast.hpp"

namespace weft::bcast {

struct MemberOptions {
  AgreementOptions agreement;
  bool require_multicast = false;
};

/// Everything that one process does for one group, as a state machine that holds no device and
/// reads no clock. It cuts broadcasts into the stream's fragments and joins them again.
class Member {
 public:
  Member(Position position, Network& network, MemberOptions options);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

  /// `root` must be a member.
  void broadcast(std::span<std::byte> buffer, Rank root, void* context);
  /// `sizes` has one entry for each member, and adds up to the buffer's size.
  void allgather(std::span<std::byte> buffer, std::span<const std::size_t> sizes, void* context);
  /// Fails the group for all members.
  void abort(std::string_view cause) { abort(position_.all_edges(), cause); }
  std::optional<BroadcastCompletion> take_completion();
  void leave();

  /// False if the packet breaks the protocol; it is then ignored.
  bool receive_multicast(Rank sender, const Packet& packet, Time now);
  bool receive_reliable(Rank sender, const Packet& packet, Time now);
  void neighbour_failed(Edge edge, std::string_view cause);

  /// Does what is due. Call it after any other call, and at the deadline.
  void advance(Time now);
  Time deadline() const;

  const Position& position() const { return position_; }
  GroupState state() const { return state_; }
  const std::string& cause() const { return cause_; }
  std::size_t completions() const { return completions_.size(); }
  bool has_left() const { return left_; }
  /// It has left, and nobody needs it any more.
  bool finished() const;
  const Agreement& agreement() const { return agreement_; }
  const Recovery& recovery() const { return stream_.recovery(); }

 private:
  struct Transfer {
    std::span<std::byte> buffer;
    Rank root = 0;
    void* context = nullptr;
    std::size_t offset = 0;
    Status status = Status::ok;
    std::span<const std::size_t> shares = {};  ///< Of an allgather.
  };

  bool receive(const Packet& packet, Rank sender, std::optional<Edge> edge, Time now);
  void adopt(const Vote& verdict);
  void run_transfers(Time now);
  bool publish(Transfer& transfer, Time now);
  bool consume(Transfer& transfer);
  bool exchange_shares(const Transfer& transfer, Time now);
  void abort(EdgeSet neighbours, std::string_view cause);
  void stop(Status status, std::string_view cause);
  void complete(Status status);

  Position position_;
  Network& network_;
  bool require_multicast_;
  Agreement agreement_;
  Stream stream_;
  GroupState state_ = GroupState::forming;
  Status failure_ = Status::ok;
  std::string cause_;
  std::size_t fragment_size_ = 0;
  bool left_ = false;
  std::deque<Transfer> transfers_;
  std::optional<Shares> shares_;  ///< While the first transfer is an allgather.
  std::deque<BroadcastCompletion> completions_;
};

}  // namespace weft::bcast
