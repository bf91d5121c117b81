#pragma once

#include "core/protocol/direct_access.hpp"
#include "core/protocol/rendezvous_sender.hpp"
#include "core/protocol/transfer_receiver.hpp"
#include "core/protocol/waker.hpp"

namespace weft::protocol {

/// Starts reads, writes and atomics on a peer's memory.
///
/// What DirectAccess does not take is a checked access: the initiator describes it, the target
/// checks it, and large data then moves by RDMA read from the side that has it.
class Initiator final : private Recipient {
 public:
  Initiator(peer::Transport& transport, Completions& completions, Outbox& outbox,
            const RendezvousSender& rendezvous, TransferReceiver& receiver, Waker& waker,
            Statistics& statistics);

  DirectAccess& direct() { return direct_; }

  Status read(Partner& peer, const Access& access) { return start(peer, Operation::read, access); }
  Status write(Partner& peer, const Access& access) {
    return start(peer, Operation::write, access);
  }
  Status atomic(Partner& peer, const Atomic& atomic);
  Status batch(Partner& peer, const Batch& batch);

  /// False if the packet makes no sense.
  bool on_word_result(Partner& peer, const WordResult& result);
  void fail(Partner& peer);
  void mark_awaited();

 private:
  /// What all kinds of request share.
  struct Request {
    Purpose purpose;
    Operation operation;
    Ranges ranges;
    std::uint64_t data;
    void* context;
    Flags flags;
  };

  Status start(Partner& peer, Operation operation, const Access& access);
  void start_checked(Partner& peer, Operation operation, const Access& access, bool wants_grant);
  bool start_word(Partner& peer, const Atomic& atomic, std::size_t size);
  void end_word(Partner& peer, Status status, std::uint64_t value);
  Status admit(Partner& peer, Flags flags, bool is_ordered);
  Outgoing& create(Partner& peer, const Request& request);
  void submit_atomic(Outgoing& transfer, const Request& request, const Scatter& results);
  void submit_confirmed(Outgoing& transfer, const Request& request);
  void submit_for_reply(Outgoing& transfer, const Request& request, const Scatter& sink);
  Status on_end(Incoming& transfer) override;

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  const RendezvousSender& rendezvous_;
  TransferReceiver& receiver_;
  Waker& waker_;
  DirectAccess direct_;
};

}  // namespace weft::protocol
