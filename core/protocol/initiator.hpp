#pragma once

#include "core/protocol/rendezvous_sender.hpp"
#include "core/protocol/transfer_receiver.hpp"

namespace weft::protocol {

/// Starts reads, writes and atomics on a peer's memory.
///
/// The initiator never gives a key to the HCA, where a wrong one would break the connection. It
/// describes the access, the target checks it, and large data then moves by RDMA read from the
/// side that has it.
class Initiator final : private Recipient {
 public:
  Initiator(peer::Transport& transport, Completions& completions, Outbox& outbox,
            const RendezvousSender& rendezvous, TransferReceiver& receiver)
      : transport_(transport),
        completions_(completions),
        outbox_(outbox),
        rendezvous_(rendezvous),
        receiver_(receiver) {}

  Status read(Partner& peer, const Access& access);
  Status write(Partner& peer, const Access& access);
  Status atomic(Partner& peer, const Atomic& atomic);

 private:
  /// What the three kinds of request share.
  struct Request {
    Purpose purpose;
    Operation operation;
    Ranges ranges;
    std::uint64_t data;
    void* context;
    Flags flags;
  };

  Status admit(Partner& peer, const Request& request, std::size_t local_size);
  Outgoing& create(Partner& peer, const Request& request);
  void submit_confirmed(Outgoing& transfer, const Request& request);
  void submit_for_reply(Outgoing& transfer, const Request& request, const Scatter& sink);
  Status on_end(Incoming& transfer) override;

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  const RendezvousSender& rendezvous_;
  TransferReceiver& receiver_;
};

}  // namespace weft::protocol
