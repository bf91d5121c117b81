#pragma once

#include <optional>

#include "core/coll/context.hpp"
#include "core/coll/pool.hpp"

namespace weft::coll {

/// Gives a team its seat, with the same outcome on all members.
///
///   1. They exchange their places, and the ids of the seats that they have kept. If all have kept
///      the same, that is all.
///   2. Each leader makes its node's segment. If a member cannot map it, each becomes a node of
///      its own.
///   3. If multicast is wanted, the leaders join a group. All members learn the first objection.
///
/// Meanwhile their own collectives run on a hierarchy in which every member is a node.
class Forming {
 public:
  Forming(Context& context, TeamPool::Impl& pool, const TeamOptions& options,
          std::uint64_t members);
  Forming(const Forming&) = delete;
  Forming& operator=(const Forming&) = delete;
  ~Forming();

  Task run();
  /// Once that is done. The caller must give it back to the pool.
  Seat& take_seat() { return *std::exchange(seat_, nullptr); }

 private:
  struct Card {
    Place place;
    std::uint64_t kept = 0;
    std::uint64_t fresh = 0;  ///< Member 0's becomes the id of a new seat.
  };

  Task share_memory();
  Task join_multicast();
  Task join_as_leader();
  /// Replaces objection_ with that of the lowest member that has one.
  Task agree();
  void object(std::string_view cause);

  Context& context_;
  TeamPool::Impl& pool_;
  std::uint64_t members_;
  Hierarchy flat_;
  std::vector<Card> cards_;
  std::string objection_;
  bool group_has_warned_ = false;
  Seat* seat_ = nullptr;
};

}  // namespace weft::coll
