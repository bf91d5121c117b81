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
         const Settings& settings);

  /// The express way for a short message, if nothing stands in it. It allocates nothing and, on
  /// `shm`, calls nothing.
  [[gnu::always_inline]] bool try_send(Correspondent& peer, Flags flags, const void* buffer,
                                       std::size_t size, std::uint64_t tag, std::uint64_t data) {
    static_assert(sizeof(Envelope) + max_short_copy <= peer::Transport::max_express_frame);
    if (size > max_short_copy || peer.backlog.is_linked()) [[unlikely]]
      return false;
    const auto write = [&](std::byte * frame) __attribute__((always_inline)) {
      count(peer, size);
      copy_short(store_envelope(frame, flags, size, tag, data), buffer, size);
    };
    return transport_.try_send(peer, sizeof(Envelope) + size, write);
  }
  static Envelope envelope_of(Flags flags, std::uint64_t tag, std::uint64_t data) {
    return {{.flags = static_cast<std::uint8_t>(wire_flags(flags))}, tag, data};
  }

  /// Any message.
  Status send(Correspondent& peer, const Send& send);
  void send(Correspondent& peer, const Control& control);
  void send_status(Correspondent& peer, PacketKind kind, TransferId id, Status status);

  /// Whether the application may start an operation with these flags now.
  Status admit(Correspondent& peer, Flags flags);
  /// A transfer for the caller to fill in and then submit.
  Outgoing& create(Correspondent& peer, Purpose purpose);
  static void set_source(Outgoing& transfer, const Scatter& source, Flags flags);
  void submit(Outgoing& transfer);
  /// Whether this many bytes of a read or write are offered rather than sent.
  bool offers_access(std::uint64_t length) const {
    return length > std::max(eager_limit_, max_ordered_size);
  }

  // These return false if the packet makes no sense.
  bool on_done(Correspondent& peer, const Control& done);
  bool on_fetch(Correspondent& peer, const Control& fetch);
  bool on_share(Correspondent& peer, const Control& share);

  bool has_backlog() const { return !backlog_.empty(); }
  /// True if anything was sent.
  bool flush();
  void fail(Correspondent& peer);
  void mark_awaited();

 private:
  static void count(Correspondent& peer, std::size_t bytes) {
    ++peer.sent.messages;
    peer.sent.bytes += bytes;
  }
  static unsigned wire_flags(Flags flags) {
    return static_cast<unsigned>(flags) & (PacketHeader::tagged | PacketHeader::has_data);
  }
  // Word by word: a struct built in pieces and then copied whole stalls on its own stores.
  static std::byte* store_envelope(std::byte* to, Flags flags, std::size_t size, std::uint64_t tag,
                                   std::uint64_t data) {
    const std::uint64_t header = std::uint64_t{static_cast<std::uint8_t>(PacketKind::message)} |
                                 wire_flags(flags) << 8 | (sizeof(Envelope) + size) << 16;
    return store(store(store(to, header), tag), data);
  }
  bool send_whole(Correspondent& peer, const Send& send, const Scatter& source);
  void enqueue(Outgoing& transfer);
  void add_to_backlog(Correspondent& peer);
  bool flush(Correspondent& peer);
  static std::size_t wanted_by(const Correspondent& peer);
  std::size_t fill(Correspondent& peer, lane::Frame frame);
  std::size_t write_packet(Outgoing& transfer, lane::Frame room, bool frame_is_empty);
  std::size_t write_opening(Outgoing& transfer, lane::Frame room);
  static std::size_t write_fragment(Outgoing& transfer, lane::Frame room);
  void dequeue(Outgoing& transfer);
  void end(Outgoing& transfer, Status status);

  peer::Transport& transport_;
  Completions& completions_;
  RegionTable::Impl& regions_;
  std::size_t eager_limit_;
  List<Correspondent, &Correspondent::backlog> backlog_;
  Transfers<Outgoing> transfers_;
};

}  // namespace weft::msg
