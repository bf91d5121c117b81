#pragma once

#include "core/protocol/rendezvous_sender.hpp"

namespace weft::protocol {

/// Sends messages without waiting for their receives: whole if they fit a frame, and otherwise in
/// fragments. Those above the eager limit go to the rendezvous protocol instead.
class EagerSender {
 public:
  EagerSender(peer::Transport& transport, Completions& completions, Outbox& outbox,
              const RendezvousSender& rendezvous, const std::atomic<std::uint64_t>& rounds)
      : transport_(transport),
        completions_(completions),
        outbox_(outbox),
        rendezvous_(rendezvous),
        rounds_(rounds) {}

  /// Writes a short message in place, if nothing is in its way. It allocates nothing and, on `shm`,
  /// calls nothing.
  [[gnu::always_inline]] bool send_short(Partner& peer, Flags flags, const void* buffer,
                                         std::size_t size, std::uint64_t tag, std::uint64_t data) {
    static_assert(sizeof(Envelope) + max_short_copy <= lane::max_short_frame);
    if (size > max_short_copy) [[unlikely]]
      return false;
    const auto write = [&](std::byte * frame) __attribute__((always_inline)) {
      count(peer, size);
      copy_short(store_envelope(frame, flags, size, tag, data), buffer, size);
    };
    const std::size_t packet_size = sizeof(Envelope) + size;
    const bool may_wait = may_share_a_frame(flags);
    if (!peer.backlog.is_linked()) [[likely]] {
      if (!(may_wait && note_send(peer)) && transport_.send_short(peer, packet_size, write))
        return true;
      if (may_wait) --sends_in_a_row_;  // `send` will count it.
      return false;
    }
    if (!may_wait || peer.queued.size() >= bundle_size || !peer.outgoing.empty() ||
        peer.outlet == peer::Outlet::none || !peer.queued.has_capacity(packet_size)) {
      return false;
    }
    write(peer.queued.append_within_capacity(packet_size));
    return true;
  }
  /// Writes a message that is too long to inject, if one frame takes it now. It has no completion.
  bool send_now(Partner& peer, Flags flags, ByteView bytes, std::uint64_t tag, std::uint64_t data);
  /// Any message. Its bytes are those of `source`.
  Status send(Partner& peer, const Send& send, const Scatter& source);
  void end_burst() { last_addressee_ = nullptr; }

 private:
  /// After this many sends in a row to one peer, with no round of progress between, further small
  /// ones share frames of about bundle_size bytes. The last frame leaves with the poll or the flush
  /// that the caller of such sends must make.
  static constexpr std::uint32_t burst_length = 8;
  static constexpr std::size_t bundle_size = 472;

  static bool may_share_a_frame(Flags flags) { return has(flags, Flags::report | Flags::more); }
  /// True if the send belongs to a burst.
  [[gnu::always_inline]] bool note_send(const Partner& peer) {
    const bool same_peer = std::exchange(last_addressee_, &peer) == &peer;
    const std::uint64_t round = rounds_.load(std::memory_order_relaxed);
    const bool goes_on = std::exchange(last_round_, round) == round && same_peer;
    sends_in_a_row_ = goes_on ? sends_in_a_row_ + 1 : 0;
    return sends_in_a_row_ >= burst_length;
  }
  static void count(Partner& peer, std::size_t bytes) {
    ++peer.sent.messages;
    peer.sent.bytes += bytes;
  }
  // Word by word: a struct built in pieces and then copied whole stalls on its own stores.
  static std::byte* store_envelope(std::byte* to, Flags flags, std::size_t size, std::uint64_t tag,
                                   std::uint64_t data, TransferId id = 0) {
    const bool synchronous = id != 0 && has(flags, Flags::synchronous);
    const std::uint64_t header = header_word(
        PacketKind::message, wire_flags(flags) | (synchronous ? PacketHeader::synchronous : 0),
        sizeof(Envelope) + size, id);
    return store(store(store(to, header), tag), data);
  }
  template <typename Write>
  bool write_to_lane(Partner& peer, std::size_t size, Write write);
  bool send_whole(Partner& peer, const Send& send, const Scatter& source, TransferId id);

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  const RendezvousSender& rendezvous_;
  const Partner* last_addressee_ = nullptr;
  const std::atomic<std::uint64_t>& rounds_;
  std::uint64_t last_round_ = 0;
  std::uint64_t sends_in_a_row_ = 0;
};

}  // namespace weft::protocol
