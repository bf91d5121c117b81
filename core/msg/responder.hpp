#pragma once

#include "core/msg/intake.hpp"

namespace weft::msg {

/// Serves peers' reads, writes and atomics, after checking key, range and rights.
class Responder final : private Recipient {
 public:
  Responder(peer::Transport& transport, Completions& completions, Outbox& outbox, Intake& intake,
            RegionTable::Impl& regions)
      : transport_(transport),
        completions_(completions),
        outbox_(outbox),
        intake_(intake),
        regions_(regions) {}

  void on_read(Correspondent& peer, const Packet& packet);
  void on_write(Correspondent& peer, const Packet& packet);
  void on_atomic(Correspondent& peer, const Packet& packet);

 private:
  Incoming& create(Correspondent& peer, const Packet& packet);
  Status on_end(Incoming& transfer) override;
  Status execute_atomic(Incoming& transfer);
  void reply(Correspondent& peer, TransferId to, std::vector<std::byte> bytes);
  void count_in_regions(const Incoming& transfer);
  void report_write(const Incoming& transfer);

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  Intake& intake_;
  RegionTable::Impl& regions_;
};

}  // namespace weft::msg
