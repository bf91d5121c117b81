#pragma once

#include "core/peer/transport.hpp"
#include "core/protocol/completions.hpp"
#include "core/protocol/partner.hpp"

namespace weft::protocol {

/// Owns outgoing transfers, and packs them and control packets into frames as lanes have room.
class Outbox {
 public:
  /// What may wait for one peer in copies of the application's data, before it is told to retry.
  static constexpr std::size_t max_queued_bytes = 64 * 1024;

  Outbox(peer::Transport& transport, Completions& completions, RegionTable::Impl& regions)
      : transport_(transport), completions_(completions), regions_(regions) {}

  /// Sends a small packet ahead of all transfers: now if its lane has room, or else at a flush.
  [[gnu::always_inline]] void send_packet(Partner& peer, ByteView packet) {
    if (peer.failed()) return;
    const lane::Frame frame =
        peer.queued.empty() ? transport_.reserve(peer, {packet.size()}) : lane::Frame{};
    std::memcpy(frame.empty() ? queue(peer, packet.size()) : frame.data(), packet.data(),
                packet.size());
    if (!frame.empty()) transport_.commit(peer, packet.size());
  }
  void send(Partner& peer, const Control& control);
  void send_status(Partner& peer, PacketKind kind, TransferId id, Status status);
  /// Answers a whole message that wants a `fin`. The answers of one round share frames.
  void confirm(Partner& peer, TransferId id);
  /// Room for a small packet, which leaves at the next flush.
  std::byte* queue(Partner& peer, std::size_t size) {
    add_to_backlog(peer);
    return peer.queued.append(size);
  }

  /// Whether the application may start an operation with these flags now.
  Status admit(Partner& peer, Flags flags);
  /// A transfer for the caller to fill in and then submit.
  Outgoing& create(Partner& peer, Purpose purpose);
  static void set_source(Outgoing& transfer, const Scatter& source, Flags flags);
  void submit(Outgoing& transfer);
  /// The same, but it leaves only at the next flush.
  void enqueue(Outgoing& transfer);
  /// A transfer that has been sent and waits for the peer; null if there is none.
  Outgoing* find_awaiting(const Partner& peer, TransferId id) {
    return transfers_.find(id, peer, Outgoing::Stage::awaiting);
  }
  void end(Outgoing& transfer, Status status);

  bool has_transfers() const { return !transfers_.empty(); }
  bool has_backlog() const { return !backlog_.empty(); }
  /// True if anything was sent.
  bool flush();
  bool flush(Partner& peer);
  void fail(Partner& peer);
  void mark_awaited();
  /// Calls `visit` with each transfer of the application that has not ended.
  template <typename Visit>
  void for_each_pending(Visit visit, std::size_t most_slots = SIZE_MAX) {
    transfers_.for_each(
        [&](const Outgoing& transfer) {
          if (transfer.operation) visit(transfer);
        },
        most_slots);
  }

 private:
  void add_to_backlog(Partner& peer) {
    if (!peer.backlog.is_linked()) backlog_.push_back(peer);
  }
  static void dequeue(Outgoing& transfer);
  std::size_t fill(Partner& peer, lane::Frame frame);
  std::size_t write_packet(Outgoing& transfer, lane::Frame room, bool frame_is_empty);
  std::size_t write_first(Outgoing& transfer, lane::Frame room);
  memory::RemoteBuffer expose(Outgoing& transfer);

  peer::Transport& transport_;
  Completions& completions_;
  RegionTable::Impl& regions_;
  List<Partner, &Partner::backlog> backlog_;
  Transfers<Outgoing> transfers_;
};

}  // namespace weft::protocol
