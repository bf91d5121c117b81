#pragma once

#include "core/protocol/rendezvous_receiver.hpp"

namespace weft::protocol {

/// Owns incoming transfers, brings their bytes to their sinks, and then tells their recipients.
class TransferReceiver {
 public:
  TransferReceiver(peer::Transport& transport, Outbox& outbox, RegionTable::Impl& regions,
                   Statistics& statistics)
      : transport_(transport),
        outbox_(outbox),
        regions_(regions),
        statistics_(statistics),
        rendezvous_(transport, outbox, *this, regions, statistics) {}

  RendezvousReceiver& rendezvous() { return rendezvous_; }

  bool has_room() const { return transfers_.has_room(); }
  /// A transfer for the caller to fill in. Until it is begun, it awaits a reply.
  Incoming& create(Partner& peer, Recipient& recipient);
  /// Takes the bytes that this first packet brings, or asks to send.
  void begin(Incoming& transfer, const Packet& packet);
  Transfers<Incoming>& transfers() { return transfers_; }
  std::optional<memory::Lease> lease_sink(const Incoming& transfer);
  void end(Incoming& transfer, Status status);

  // These return false if the packet makes no sense.
  bool on_reply(Partner& peer, const Packet& packet);
  bool on_fragment(Partner& peer, ByteView bytes);
  bool on_reject(Partner& peer, const Control& reject);

  void fail(Partner& peer);
  void mark_awaited();

 private:
  void absorb(Incoming& transfer, ByteView bytes);

  peer::Transport& transport_;
  Outbox& outbox_;
  RegionTable::Impl& regions_;
  Statistics& statistics_;
  RendezvousReceiver rendezvous_;
  Transfers<Incoming> transfers_;
};

}  // namespace weft::protocol
