#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "core/base/descriptor.hpp"
#include "core/base/service_thread.hpp"
#include "core/bcast/group.hpp"
#include "weft/broadcast.hpp"

namespace weft {

/// Moves packets between the devices and the groups' state machines, and keeps their time.
///
/// One lock guards everything. The service thread only ever tries it, so watches may be ended
/// while it is held. While the application calls, the service thread looks in once a tick; after
/// a tick without a call it arms the descriptors, and sleeps until one of them or a deadline.
class Broadcaster::Impl final : private bcast::Links::Listener {
 public:
  using Group = BroadcastGroup::Impl;

  static Result<std::unique_ptr<Impl>> open(const Settings& settings, Endpoint* shared);
  ~Impl();

  const Address& address() const { return links_->endpoint().address(); }
  int wait_descriptor() const { return news_.get(); }
  bool belongs_to_parent() const { return generation_ != service::process_generation(); }
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

  // These take the lock.
  Result<Group*> join(const GroupOptions& options);
  /// Calls `act` with the group's member, and does what follows from it.
  template <typename Act>
  void with_member(Group& group, Act act) {
    const Call call(*this, &group);
    act(group.member);
    advance(group);
  }
  std::size_t poll(Group& group, std::span<BroadcastCompletion> out);
  void leave(Group& group);
  bool drained();
  Statistics statistics();

 private:
  /// A call of the application. It holds the lock, and at its end makes sure that the service
  /// thread takes over should no further call come.
  class Call {
   public:
    Call(Impl& engine, const Group* group);
    ~Call();

   private:
    Impl& engine_;
    std::lock_guard<std::mutex> lock_;
  };

  Impl(Settings settings, std::unique_ptr<bcast::Links> links, Descriptor news);

  // In joining.cpp.
  Result<bcast::Channel::Share> share_channel(in_addr address);
  bcast::Channel::Share prepare_vote(const bcast::Roster& roster, bcast::MemberOptions& options);
  void keep_for_later(ByteView message, const bcast::Packet& packet);
  void catch_up(Group& group);
  void report_state(const Group& group);

  bool progress();
  bool poll_channels();
  void on_message(ByteView message) override;
  void on_failure(std::uint64_t endpoint) override;
  void dispatch(ByteView bytes, bool multicast);
  void schedule(Group& group);
  void advance_scheduled();
  void advance(Group& group);
  void serve();
  bool prepare_wait();
  void wake_at(Time time);

  const Settings settings_;
  const std::uint64_t generation_ = service::process_generation();
  std::mutex join_mutex_;  ///< Taken first. It lets mutex_ be free while the subnet answers.
  std::mutex mutex_;
  Descriptor news_;
  std::unique_ptr<bcast::Links> links_;
  std::map<in_addr_t, std::unique_ptr<bcast::Channel>> channels_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Group>> groups_;
  std::vector<Group*> scheduled_;
  std::deque<std::vector<std::byte>> early_;  ///< From neighbours that joined a group first.
  const Group* caller_ = nullptr;             ///< Its news need no signal.
  std::string missed_probe_;                  ///< The veto of a probe that never came.
  Statistics statistics_;
  Time now_;
  Time deadline_ = never;  ///< No group's is earlier.
  bool called_ = false;
  unsigned served_calls_ = 0;
  std::atomic<Time> alarm_ = never;
  service::Watch timer_;
  service::Watch links_watch_;
};

}  // namespace weft
