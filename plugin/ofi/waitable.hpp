// How a caller sleeps. Each queue or counter with a wait object has an epoll descriptor that holds
// its own bell and the wait descriptors of its endpoints. Arming an endpoint clears a descriptor
// that other queues and counters share, so the endpoint then rings the bell of each that has
// something to read: no sleeper misses a wake-up, whichever thread came first.
//
// Locks are taken in this order: a wait set's members, a waitable's sources, an endpoint, and a
// waitable's contents.
#pragma once

#include <rdma/fi_eq.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

#include "plugin/ofi/object.hpp"
#include "weft/completion.hpp"

namespace weft::ofi {

class Endpoint;
class WaitSet;

/// A completion queue, event queue, counter or wait set.
class Waitable : public Shared {
 public:
  virtual ~Waitable();

  int open_wait_object(fi_wait_obj kind, fid_wait* set);
  void before_close();
  bool can_sleep() const { return poller_.number >= 0; }

  /// From now on, looking at this object drives `endpoint` and collects from its `queues`.
  virtual void attach(Endpoint& endpoint, Queues queues);
  virtual void detach(Endpoint& endpoint);

  virtual void progress();
  /// Whether there is something to read. Makes no progress.
  virtual bool is_ready() = 0;
  /// For a poll set, which keeps `checkpoint`: whether there is something to report.
  virtual bool has_news(std::uint64_t& /*checkpoint*/) { return is_ready(); }

  /// Afterwards the wait object is readable, or becomes so, if and when there is something to read.
  virtual void arm();
  void wake_if_ready();

 protected:
  struct Source {
    Endpoint* endpoint;
    Queues queues;
  };

  /// Answers FI_GETWAIT and FI_GETWAITOBJ.
  int describe_wait_object(int command, void* argument);
  /// Makes progress and sleeps until `done` holds. False after `timeout` milliseconds, if that
  /// is not negative. Without a wait object it polls.
  bool wait_until(int timeout, const std::function<bool()>& done);
  /// Rings the bell if anyone may be listening.
  void wake();
  void ring() const;
  std::unique_lock<std::mutex> lock_sources() { return std::unique_lock(sources_mutex_); }
  const std::vector<Source>& sources() const { return sources_; }

 private:
  void watch(int descriptor, int operation) const;

  std::mutex sources_mutex_;
  std::vector<Source> sources_;
  fi_wait_obj kind_ = FI_WAIT_NONE;
  OwnedDescriptor poller_;
  OwnedDescriptor bell_;
  std::atomic<bool> armed_{false};
  Use<WaitSet> set_;
};

/// Null for a handle of any other class.
Waitable* waitable_of(fid* handle);

/// Gives `object` the wait object that the attributes ask for, and hands it over.
template <typename Object, typename Attributes, typename Handle>
int open_waitable(std::unique_ptr<Object> object, const Attributes* attributes, Handle** handle) {
  if (attributes != nullptr) {
    const int code = object->open_wait_object(attributes->wait_obj, attributes->wait_set);
    if (code != 0) return code;
  }
  return hand_over(std::move(object), handle);
}

}  // namespace weft::ofi
