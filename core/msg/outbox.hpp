#pragma once

#include "core/msg/completions.hpp"
#include "core/msg/correspondent.hpp"
#include "core/msg/region_table.hpp"
#include "core/peer/transport.hpp"

namespace weft::msg {

/// Turns messages, transfers and control packets into frames, in order, as lanes have room.
class Outbox {
 public:
  Outbox(peer::Transport& transport, Completions& completions, RegionTable::Impl& regions,
         const Settings& settings, const std::atomic<std::uint64_t>& rounds);

  /// The express way for a short message, if nothing stands in it. It allocates nothing and, on
  /// `shm`, calls nothing.
  [[gnu::always_inline]] bool try_send(Correspondent& peer, Flags flags, const void* buffer,
                                       std::size_t size, std::uint64_t tag, std::uint64_t data) {
    static_assert(sizeof(Envelope) + max_short_copy <= peer::Transport::max_express_frame);
    if (size > max_short_copy) [[unlikely]]
      return false;
    const auto write = [&](std::byte * frame) __attribute__((always_inline)) {
      count(peer, size);
      copy_short(store_envelope(frame, flags, size, tag, data), buffer, size);
    };
    const std::size_t packet_size = sizeof(Envelope) + size;
    const bool may_wait = may_share_a_frame(flags);
    if (!peer.backlog.is_linked()) [[likely]] {
      if (!(may_wait && note_send(peer)) && transport_.try_send(peer, packet_size, write))
        return true;
      if (may_wait) --sends_in_a_row_;  // `send` will count it.
      return false;
    }
    if (!may_wait || peer.queued.size() >= bundle_size || !peer.outgoing.empty() ||
        peer.path == peer::Path::none || !peer.queued.has_capacity(packet_size)) {
      return false;
    }
    write(peer.queued.append_within_capacity(packet_size));
    return true;
  }
  static Envelope envelope_of(Flags flags, std::uint64_t tag, std::uint64_t data) {
    return {{.flags = static_cast<std::uint8_t>(wire_flags(flags))}, tag, data};
  }

  /// Any message. Its bytes are those of `source`.
  Status send(Correspondent& peer, const Send& send, const Scatter& source);
  void send(Correspondent& peer, const Control& control);
  /// Answers a whole message that wants a `done`. The answers of one round share frames.
  void confirm(Correspondent& peer, TransferId id);
  void send_status(Correspondent& peer, PacketKind kind, TransferId id, Status status);

  /// Whether the application may start an operation with these flags now.
  Status admit(Correspondent& peer, Flags flags);
  /// A transfer for the caller to fill in and then submit.
  Outgoing& create(Correspondent& peer, Purpose purpose);
  static void set_source(Outgoing& transfer, const Scatter& source, Flags flags);
  void submit(Outgoing& transfer);
  /// Whether this many bytes of a read or write are offered rather than sent.
  bool offers_access(const Correspondent& peer, std::uint64_t length) const {
    return length > max_ordered_size &&
           (length > eager_limit(peer) || prefers_single_copy(peer, length));
  }

  // These return false if the packet makes no sense.
  bool on_done(Correspondent& peer, const Control& done);
  bool on_verify(Correspondent& peer, const Control& verify);
  bool on_fetch(Correspondent& peer, const Control& fetch);
  bool on_share(Correspondent& peer, const Control& share);

  bool has_backlog() const { return !backlog_.empty(); }
  void end_burst() { last_addressee_ = nullptr; }
  /// True if anything was sent.
  bool flush();
  void fail(Correspondent& peer);
  void mark_awaited();

 private:
  /// After this many sends in a row to one peer, with no round of progress between, further small
  /// ones share frames of about bundle_size bytes. The last frame leaves with the poll or the flush
  /// that the caller of such sends must make.
  static constexpr std::uint32_t burst_length = 8;
  static constexpr std::size_t bundle_size = 472;

  static bool may_share_a_frame(Flags flags) { return has(flags, Flags::report | Flags::more); }
  /// True if the send belongs to a burst.
  [[gnu::always_inline]] bool note_send(const Correspondent& peer) {
    const bool same_peer = std::exchange(last_addressee_, &peer) == &peer;
    const std::uint64_t round = rounds_.load(std::memory_order_relaxed);
    const bool goes_on = std::exchange(last_round_, round) == round && same_peer;
    sends_in_a_row_ = goes_on ? sends_in_a_row_ + 1 : 0;
    return sends_in_a_row_ >= burst_length;
  }
  std::size_t eager_limit(const Correspondent& peer) const {
    return peer.path == peer::Path::shm ? shm_eager_limit_ : eager_limit_;
  }
  static bool prefers_single_copy(const Correspondent& peer, std::uint64_t length) {
    return peer.path == peer::Path::shm && peer.shm->prefers_single_copy(length);
  }
  static void count(Correspondent& peer, std::size_t bytes) {
    ++peer.sent.messages;
    peer.sent.bytes += bytes;
  }
  static unsigned wire_flags(Flags flags) {
    return static_cast<unsigned>(flags) & (PacketHeader::tagged | PacketHeader::has_data);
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
  bool send_whole(Correspondent& peer, const Send& send, const Scatter& source, TransferId id);
  void queue(Correspondent& peer, const Control& control);
  void enqueue(Outgoing& transfer);
  void add_to_backlog(Correspondent& peer);
  bool flush(Correspondent& peer);
  static std::size_t wanted_by(const Correspondent& peer);
  std::size_t fill(Correspondent& peer, lane::Frame frame);
  std::size_t write_packet(Outgoing& transfer, lane::Frame room, bool frame_is_empty);
  std::size_t write_opening(Outgoing& transfer, lane::Frame room);
  static std::size_t write_fragment(Outgoing& transfer, lane::Frame room);
  void dequeue(Outgoing& transfer);
  void end_fetched(Outgoing& transfer, std::uint64_t fetched, Status status);
  void end(Outgoing& transfer, Status status);

  peer::Transport& transport_;
  Completions& completions_;
  RegionTable::Impl& regions_;
  std::size_t eager_limit_;
  std::size_t shm_eager_limit_;
  const Correspondent* last_addressee_ = nullptr;
  const std::atomic<std::uint64_t>& rounds_;
  std::uint64_t last_round_ = 0;
  std::uint64_t sends_in_a_row_ = 0;
  List<Correspondent, &Correspondent::backlog> backlog_;
  Transfers<Outgoing> transfers_;
};

}  // namespace weft::msg
