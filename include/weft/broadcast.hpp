#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/address.hpp"
#include "weft/endpoint.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"
#include "weft/settings.hpp"
#include "weft/statistics.hpp"

// Reliable broadcast over hardware multicast. No call waits for another member.
//
//   1. Each process opens one Broadcaster, which has a reliable endpoint or shares one.
//   2. The members of a group learn each other's Broadcaster::address(): by any allgather, or
//      with an AddressExchange if all they share is an Endpoint each.
//   3. Each calls join() with the same list and key. They join the multicast group, probe it and
//      agree whether to use it.
//   4. Each calls broadcast() with the same roots and sizes in the same order, and poll() until
//      the completion comes.
namespace weft {

enum class GroupState : std::uint8_t {
  forming,    ///< The members have not agreed yet. Broadcasts wait.
  multicast,  ///< Data crosses the network once.
  /// Data follows a tree over the reliable lanes: all members are on one node, or multicast does
  /// not work for one of them. Every member reaches the same verdict.
  tree,
  failed,  ///< A member died, or multicast was required and does not work.
};

struct GroupOptions {
  /// Every member's Broadcaster::address(), this one's included, in the same order everywhere.
  std::span<const Address> members = {};
  /// The same on all members. Groups with the same members need different keys, even if one
  /// is made after the other has ended.
  std::uint64_t key = 0;
  /// Fail, rather than use the tree, if the members span nodes and multicast does not work.
  bool require_multicast = false;
  /// The numbers by which messages call the members. By default, their indices.
  std::span<const std::uint32_t> labels = {};
  bool count_calls = true;  ///< Whether the statistics count this group's calls.
};

struct BroadcastCompletion {
  void* context = nullptr;
  /// Status::truncated if the root's size was not this member's, and invalid_argument if another
  /// member was the root. For any other failure see BroadcastGroup::cause().
  Status status = Status::ok;
};

/// This process's membership of one group. It must not outlive its Broadcaster.
class WEFT_API BroadcastGroup {
 public:
  BroadcastGroup(BroadcastGroup&& other) noexcept;
  BroadcastGroup& operator=(BroadcastGroup&& other) noexcept;
  /// Returns at once; the Broadcaster goes on repairing until all members have left. Leaving with
  /// a broadcast unfinished fails the group for the others.
  ~BroadcastGroup();

  GroupState state() const noexcept;
  /// Why the group failed or does not use multicast, with the remedy; otherwise empty.
  std::string cause() const;

  /// Starts to copy `buffer` from the member with index `root` to all others. After Status::ok
  /// exactly one completion follows, in the order of the calls; until then the buffer is in use.
  /// The root's completion means only that its buffer is free.
  Status broadcast(std::span<std::byte> buffer, std::size_t root, void* context) noexcept;
  /// The same for an allgather: `buffer` is one share of each member, in their order, and each has
  /// filled its own. `sizes` is in use until the completion. If it differs between members, the
  /// group fails.
  Status allgather(std::span<std::byte> buffer, std::span<const std::size_t> sizes,
                   void* context) noexcept;
  /// Fails the group, and with it every member's calls. They get `cause`.
  void abort(std::string_view cause) noexcept;

  /// Makes progress, then moves this group's completions into `out`. Returns how many.
  std::size_t poll(std::span<BroadcastCompletion> out) noexcept;

  class Impl;

 private:
  friend class Broadcaster;
  explicit BroadcastGroup(Impl* impl) : impl_(impl) {}
  Impl* impl_;  // Owned by the Broadcaster, where it outlasts this handle.
};

/// Runs any number of groups. It and its groups are safe on any thread, and the service thread
/// does their work while the application makes no call.
class WEFT_API Broadcaster {
 public:
  /// `settings` are copied. By default, process_settings().
  static Result<Broadcaster> open(const Settings* settings = nullptr);
  /// Unless `shared` is null, uses that endpoint in place of one of its own. It must outlive the
  /// Broadcaster and serve no other. It carries no untagged messages of the application from then
  /// on, and each call of the Broadcaster or a group counts as a call on it. The application must
  /// poll it while it waits for a group.
  static Result<Broadcaster> open(Endpoint* shared, const Settings* settings);

  Broadcaster(Broadcaster&& other) noexcept;
  Broadcaster& operator=(Broadcaster&& other) noexcept;
  /// Waits, for PEER_TIMEOUT at most, until drained(), then records its statistics.
  ~Broadcaster();

  const Address& address() const noexcept;

  /// Refuses only wrong options. A multicast join that fails shows in the group's state.
  Result<BroadcastGroup> join(const GroupOptions& options);

  /// Makes progress, then tells whether every group was left by all its members, or has failed.
  bool drained() noexcept;

  /// An eventfd that is signalled when the service thread completes a broadcast or changes a
  /// group's state. To sleep: read it, poll the groups, and wait for it if they had nothing.
  int wait_descriptor() const noexcept;

  Statistics statistics() const;

  class Impl;

 private:
  explicit Broadcaster(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

/// Equal for the processes that a group serves through one leader.
WEFT_API std::uint64_t broadcast_node(const Settings& settings);

struct ExchangeOptions {
  Endpoint* endpoint = nullptr;
  std::span<const PeerId> members = {};  ///< In the endpoint's table, in the group's order.
  std::size_t self = 0;                  ///< This member's index.
  Address address;                       ///< What this member contributes.
  /// The same on all members. No other receive on the endpoint may match it meanwhile.
  std::uint64_t tag = 0;
};

/// An allgather of one Address per member, in log2(members) tagged messages on the caller's
/// Endpoint. It must stay until done(). Each of its calls counts as a call on the endpoint.
class WEFT_API AddressExchange {
 public:
  static Result<AddressExchange> start(const ExchangeOptions& options);

  AddressExchange(AddressExchange&& other) noexcept;
  AddressExchange& operator=(AddressExchange&& other) noexcept;
  ~AddressExchange();

  /// Offer it every completion of the endpoint, from both queues. True if it was the exchange's.
  bool take(const Completion& completion) noexcept;

  /// Starts what can be started, then tells whether all its operations have ended.
  bool done() noexcept;

  /// Once done(): the addresses in the members' order, or why there are none.
  Result<std::vector<Address>> result() const;

  class Impl;

 private:
  explicit AddressExchange(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
