#pragma once

#include "core/protocol/rendezvous_sender.hpp"
#include "core/protocol/transfer_receiver.hpp"

namespace weft::protocol {

/// Serves peers' reads, writes and atomics, after checking key, range and rights.
class Responder final : private Recipient {
 public:
  Responder(peer::Transport& transport, Completions& completions, Outbox& outbox,
            const RendezvousSender& rendezvous, TransferReceiver& receiver,
            RegionTable::Impl& regions)
      : transport_(transport),
        completions_(completions),
        outbox_(outbox),
        rendezvous_(rendezvous),
        receiver_(receiver),
        regions_(regions) {}

  void on_read(Partner& peer, const Packet& packet);
  void on_write(Partner& peer, const Packet& packet);
  /// For a batch too.
  void on_atomic(Partner& peer, const Packet& packet);
  // These return false if the packet makes no sense.
  bool on_word_atomic(Partner& peer, const WordAtomic& word);
  /// See direct_copy.hpp.
  bool on_assist(Partner& peer, ByteView packet);

 private:
  Incoming& create(Partner& peer, const Packet& packet);
  Status on_end(Incoming& transfer) override;
  Status finish_atomic(Incoming& transfer);
  void reply(Partner& peer, TransferId to, std::vector<std::byte> bytes);
  void count_in_regions(std::span<const RemoteRange> ranges);
  void report_write(const Incoming& transfer);

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  const RendezvousSender& rendezvous_;
  TransferReceiver& receiver_;
  RegionTable::Impl& regions_;
};

}  // namespace weft::protocol
