#pragma once

#include <list>
#include <map>
#include <random>

#include "tests/faults/job.hpp"
#include "tests/faults/soak_plan.hpp"

namespace weft::faults {

/// Plays one rank's part in a soak, and checks each outcome against what must happen:
///
///  - A flow's receives are posted in order and each accepts its own message, so the nth gets
///    the nth message, whatever wildcards it has.
///  - A slot has one operation at a time, so a read gives what was last written there.
///  - Atomics keep their order, so a fetch gives the sum of those before it.
///  - Only operations with a peer that is killed may fail.
class Player {
 public:
  Player(Process& me, std::uint64_t seed);
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;
  ~Player();

  void play(const Round& round);

 private:
  /// What this rank knows of its area at a peer.
  struct Mirror {
    Bytes slots = Bytes(slot_count * slot_size);
    std::array<bool, slot_count> busy{};
    std::uint64_t sum = 0;
  };
  /// One end of a flow.
  struct Cursor {
    const Flow* flow;
    bool receives;
    std::size_t next = 0;
  };
  struct Pending {
    Request request;
    const Step* step;
    PeerId peer;
    bool receives = false;
    std::optional<Bytes> expected = {};
    Status status = Status::ok;
  };

  void disturb(const Round& round);
  void advance(Cursor& cursor);
  Status start_send(Pending& pending);
  Status start_receive(Pending& pending);
  Status start_access(Pending& pending);
  Status start_atomic(Pending& pending);
  std::vector<iovec> scatter(Bytes& bytes);
  bool settle(Pending& pending);
  bool may_fail(PeerId peer);

  Process& me_;
  std::mt19937_64 whims_;
  Bytes region_;
  std::map<PeerId, Mirror> mirrors_;
  std::list<Pending> pending_;
};

}  // namespace weft::faults
