#pragma once

#include "core/protocol/outbox.hpp"

namespace weft::protocol {

class TransferReceiver;

/// The receiving side of the protocol in rendezvous_sender.hpp.
///
/// Within a node one core cannot saturate memory, so an idle sender is invited to copy the second
/// half. Both race for a ticket in shared memory, and the receiver never waits for a sender that is
/// busy elsewhere. Whatever goes wrong with a copy or a read, the bytes can still come in packets.
///
/// A region may be withdrawn at any time. One that the HCA writes is pinned meanwhile, so that
/// withdrawing waits. One that was read from a peer counts only once the peer has verified it.
class RendezvousReceiver {
 public:
  RendezvousReceiver(peer::Transport& transport, Outbox& outbox, TransferReceiver& receiver,
                     RegionTable::Impl& regions, Statistics& statistics)
      : transport_(transport),
        outbox_(outbox),
        receiver_(receiver),
        regions_(regions),
        statistics_(statistics) {}

  /// Gets the bytes that the sender's transfer `request` asked to send.
  void begin(Incoming& transfer, TransferId request, std::uint64_t length,
             const memory::RemoteBuffer& remote);
  /// Takes the bytes before it returns, so that no later message can overtake them. False, with
  /// the request still open, unless a single copy does it.
  bool copy_now(Partner& peer, const Packet& request, std::byte* into);

  // These return false if the packet makes no sense.
  bool on_shared(Partner& peer, const Control& shared);
  bool on_verified(Partner& peer, const Control& verified);

  bool has_work() const { return !copying_.empty() || !readers_.empty(); }
  /// Makes the copies, starts the reads that are due, and sees to those that have ended. True if
  /// there were any.
  bool progress();
  /// Whether a peer may be writing to the application's memory.
  bool has_shared_copies() const { return shared_copies_ != 0; }
  /// The transfer's peer has failed.
  void abandon(Incoming& transfer);

 private:
  void clear_to_send(Incoming& transfer);
  void finish(Incoming& transfer);

  void plan_copy(Incoming& transfer);
  void invite_to_share(Incoming& transfer);
  void copy(Incoming& transfer, std::uint64_t until);
  void end_share(Incoming& transfer);
  void finish_copy(Incoming& transfer);
  bool make_copies();

  bool start_reads(Incoming& transfer);
  void on_read_finished(const lane::Events::FinishedRdma& read);
  void finish_reads(Incoming& transfer);

  peer::Transport& transport_;
  Outbox& outbox_;
  TransferReceiver& receiver_;
  RegionTable::Impl& regions_;
  Statistics& statistics_;
  List<Incoming, &Incoming::hook> copying_;
  List<Partner, &Partner::reader> readers_;
  std::size_t shared_copies_ = 0;
};

}  // namespace weft::protocol
