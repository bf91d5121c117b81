#pragma once

#include <netinet/in.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "core/verbs/device.hpp"
#include "weft/datagram.hpp"

namespace weft::bcast {

/// A datagram endpoint that is in a multicast group.
struct GroupEndpoint {
  /// On the best port that works.
  static Result<GroupEndpoint> open(const DatagramOptions& options, in_addr address);

  DatagramEndpoint endpoint;
  MulticastGroup group;
};

/// Makes a channel a new endpoint when another port has become the best that works, or when the
/// old one's queues may have failed. A join blocks, so that takes a thread, from the first event.
class ChannelMover {
 public:
  /// `on_ready` is called on that thread, when `exchange` has a new endpoint to give.
  ChannelMover(const DatagramOptions& options, in_addr address, const DatagramEndpoint& first,
               std::function<void()> on_ready);
  ~ChannelMover();
  Result<> start();

  bool is_ready() const { return is_ready_.load(std::memory_order_relaxed); }
  /// Needs is_ready. The old endpoint is closed in the background, since its sends may be stuck.
  void exchange(GroupEndpoint& old);

 private:
  void on_event(const verbs::AsyncEvent& event);
  void run();
  /// False if it should be tried again.
  bool try_to_move(bool even_to_same_port, bool is_last_try);

  DatagramOptions options_;
  in_addr address_;
  std::string port_;
  std::size_t least_size_;
  std::function<void()> on_ready_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<GroupEndpoint> spare_;  // The new endpoint while is_ready, and then the old.
  std::atomic<bool> is_ready_{false};
  unsigned attempts_left_ = 0;
  bool queues_failed_ = false;
  bool stopping_ = false;
  std::thread thread_;
  std::vector<verbs::Device::Subscription> subscriptions_;
};

}  // namespace weft::bcast
