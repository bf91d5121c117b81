#pragma once

#include "core/msg/outbox.hpp"

namespace weft::msg {

/// Brings the bytes of incoming transfers to their sinks, then tells each transfer's recipient.
class Intake {
 public:
  Intake(peer::Transport& transport, Outbox& outbox, RegionTable::Impl& regions,
         Statistics& statistics);

  bool has_room() const { return transfers_.has_room(); }
  /// A transfer for the caller to fill in. Until it is begun, it awaits a reply.
  Incoming& create(Correspondent& peer, Recipient& recipient);
  /// Takes the bytes that this opening brings or offers.
  void begin(Incoming& transfer, const Packet& packet);
  /// Fetches bytes that were offered earlier.
  void pull(Incoming& transfer, TransferId offer, std::uint64_t length, peer::Exposure exposure);
  /// Takes offered bytes before it returns, so that no later message can overtake them. False,
  /// with the offer still open, unless a single copy does it.
  bool copy_now(Correspondent& peer, const Packet& offer, std::byte* into);

  // These return false if the packet makes no sense.
  bool on_reply(Correspondent& peer, const Packet& packet);
  bool on_fragment(Correspondent& peer, ByteView bytes);
  bool on_refuse(Correspondent& peer, const Control& refuse);
  bool on_shared(Correspondent& peer, const Control& shared);
  bool on_verified(Correspondent& peer, const Control& verified);
  void on_read_finished(TransferId id);

  bool has_work() const { return !pulling_.empty(); }
  /// Makes the copies and starts the reads that are due. True if it did any.
  bool advance();
  /// Whether a peer may be writing to the application's memory.
  bool has_shared_copies() const { return shared_copies_ != 0; }
  void fail(Correspondent& peer);
  void mark_awaited();

 private:
  void absorb(Incoming& transfer, ByteView bytes);
  std::optional<Lease> lease_sink(const Incoming& transfer);
  void fetch(Incoming& transfer);
  void end(Incoming& transfer, Status status);

  // In intake_pull.cpp.
  void offer_share(Incoming& transfer);
  void copy(Incoming& transfer, std::uint64_t until);
  void end_share(Incoming& transfer);
  void finish_copy(Incoming& transfer);
  void finish_pull(Incoming& transfer);
  bool start_reads(Incoming& transfer);

  peer::Transport& transport_;
  Outbox& outbox_;
  RegionTable::Impl& regions_;
  Statistics& statistics_;
  List<Incoming, &Incoming::hook> pulling_;
  std::size_t shared_copies_ = 0;
  Transfers<Incoming> transfers_;
};

}  // namespace weft::msg
