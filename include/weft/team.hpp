#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "weft/endpoint.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"
#include "weft/settings.hpp"

// Barrier, broadcast, allreduce and allgather, through shared memory within a node and multicast
// between nodes, for a library that has collectives of its own, such as an MPI.
//
//   1. Each process has one TeamPool.
//   2. Each member of a communicator makes a Team, and lends it a Messenger.
//   3. It offers the team every collective, in the same order on all members. All get the same
//      answer: either they run it on the team, or they use their own.
namespace weft {

/// Which calls a team takes. All members must be given the same.
struct TeamPolicy {
  /// Each field is the setting of that name.
  WEFT_API static TeamPolicy from(const Settings& settings);

  BcastMode bcast = BcastMode::automatic;
  std::uint32_t bcast_min_nodes = 0;
  std::uint32_t bcast_min_calls = 0;
  std::uint64_t bcast_max_size = 0;
  std::uint64_t allreduce_max_size = 0;
  std::uint64_t allgather_max_size = 0;
};

/// Reliable, ordered messages between a team's members, which match no others.
class Messenger {
 public:
  struct Outcome {
    /// Status::truncated if a message had another length than its receive.
    Status status = Status::ok;
    std::uint32_t member = 0;  ///< With whom an operation failed.
  };

  /// Called before a team forms, in the same call on all members. Gives a hash of who the members
  /// are, in their order; or 0 if some may end long before others, so that nothing is to be kept
  /// for them; or nothing, on all of them, if they cannot be a team.
  virtual std::optional<std::uint64_t> open() = 0;
  virtual void send(std::uint32_t member, std::span<const std::byte> bytes) = 0;
  virtual void receive(std::uint32_t member, std::span<std::byte> bytes) = 0;
  /// Status::again until all operations have ended, or one has failed.
  virtual Outcome test() = 0;
  /// Cancels the receives that have not ended, and forgets all operations.
  virtual void abandon() = 0;
  /// Moves all of the process's messages, while a team waits.
  virtual void progress() = 0;

 protected:
  ~Messenger() = default;
};

/// An associative operation on arrays.
class Reduction {
 public:
  /// Sets each element of `right` to that of `left` combined with it.
  virtual void combine(const std::byte* left, std::byte* right, std::size_t count) const = 0;

  std::size_t element_size = 1;
  bool commutes = true;

 protected:
  ~Reduction() = default;
};

/// One call. All but the addresses are the same on all members.
struct Collective {
  enum class Kind : std::uint8_t { barrier, broadcast, allreduce, allgather };

  Kind kind = Kind::barrier;
  std::size_t size = 0;  ///< Of the result, in bytes.
  std::uint32_t root = 0;
  const Reduction* reduction = nullptr;
  // Team::accepts needs neither of these.
  std::byte* result = nullptr;
  /// This member's operands or block. Null if they are in their place in the result.
  const std::byte* input = nullptr;
};

/// A call that does not block. It must stay until its status is no longer Status::again.
struct PendingCollective {
  Collective call;
  std::atomic<Status> status{Status::ok};
};

/// What a process's teams share. It keeps the shared memory and the multicast groups of the last
/// few that have ended, for the next team with the same members. Safe on any thread.
class WEFT_API TeamPool {
 public:
  /// Multicast is repaired through `shared`, on the terms of Broadcaster::open. Without one, a
  /// process that multicasts opens an endpoint for that. It uses process_settings().
  explicit TeamPool(Endpoint* shared = nullptr);
  TeamPool(const TeamPool&) = delete;
  TeamPool& operator=(const TeamPool&) = delete;
  /// Calls drained() for PEER_TIMEOUT at most, then records the statistics. Teams that still exist
  /// may only be destroyed.
  ~TeamPool();

  /// Ends all teams. True once no other process needs this one for them.
  bool drained();

  class Impl;

 private:
  friend class Team;
  std::shared_ptr<Impl> impl_;
};

struct TeamOptions {
  Messenger* messenger = nullptr;  ///< It must outlive the team.
  std::uint32_t size = 0;
  std::uint32_t self = 0;
  TeamPolicy policy;
};

/// The collectives of one communicator. It costs nothing until they have been called often enough.
///
/// Only progress() may be called while another thread makes a call.
class WEFT_API Team {
 public:
  Team(TeamPool& pool, const TeamOptions& options);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  /// Returns at once.
  ~Team();

  /// Counts a blocking call, and tells whether to run() it. It may wait for the other members.
  bool accepts(const Collective& call);
  /// Status::truncated or invalid_argument if a broadcast's root had another size or was another
  /// member. Any other failure ends the team: see failure(). All are logged.
  Status run(const Collective& call);

  /// Counts a broadcast that must not block, and tells whether to start() it.
  bool accepts_pending(std::size_t size);
  /// Calls end in the order in which they were started or run. One that was not accepted may be
  /// started all the same, by all members. It then goes along a tree of messages.
  void start(PendingCollective& pending);
  /// Advances what was started. The caller must also move the messenger's messages.
  void progress();

  /// For the thread in run(): the member that it waits for, unless a receive shows that.
  std::optional<std::uint32_t> awaited() const;
  /// Why the team's calls fail, with the remedy.
  std::string failure() const;

  class Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
