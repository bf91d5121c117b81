#pragma once

#include "core/msg/intake.hpp"

namespace weft::msg {

/// Starts reads, writes and atomics on a peer's memory.
///
/// The initiator never gives a key to the HCA, where a wrong one would break the connection. It
/// describes the access, the target checks it, and large data then moves by RDMA read from the
/// side that has it.
class Initiator final : private Recipient {
 public:
  Initiator(peer::Transport& transport, Completions& completions, Outbox& outbox, Intake& intake)
      : transport_(transport), completions_(completions), outbox_(outbox), intake_(intake) {}

  Status read(Correspondent& peer, const Access& access);
  Status write(Correspondent& peer, const Access& access);
  Status atomic(Correspondent& peer, const Atomic& atomic);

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

  Status admit(Correspondent& peer, const Request& request, std::size_t local_size);
  Outgoing& create(Correspondent& peer, const Request& request);
  void submit_confirmed(Outgoing& transfer, const Request& request);
  void submit_for_reply(Outgoing& transfer, const Request& request, const Scatter& sink);
  Status on_end(Incoming& transfer) override;

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  Intake& intake_;
};

}  // namespace weft::msg
