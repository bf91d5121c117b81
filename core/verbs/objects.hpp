#pragma once

// Owners of the simple verbs objects. All are movable, and empty when default-constructed.

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

#include "core/verbs/device.hpp"

namespace weft::verbs {

class CompletionChannel {
 public:
  static Result<CompletionChannel> create(const Device& device);

  ibv_comp_channel* get() const { return channel_.get(); }
  /// Readable once an armed queue has had a completion.
  int descriptor() const { return channel_->fd; }
  /// Takes and acknowledges all waiting events without blocking. Returns their number.
  int drain();

 private:
  Handle<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
};

class CompletionQueue {
 public:
  static Result<CompletionQueue> create(const Device& device, std::uint32_t depth,
                                        const CompletionChannel* channel = nullptr) {
    return create_on(device, depth, channel != nullptr ? channel->get() : nullptr);
  }
  /// The same with a channel that someone else owns.
  static Result<CompletionQueue> create_on(const Device& device, std::uint32_t depth,
                                           ibv_comp_channel* channel);

  ibv_cq* get() const { return queue_.get(); }
  std::uint32_t depth() const { return queue_->cqe; }
  /// Asks for one event at the next completion. Poll once more before sleeping.
  bool arm() { return ibv_req_notify_cq(get(), 0) == 0; }
  /// The same for the next receive that its sender has marked as solicited, or that fails.
  bool arm_for_solicited() { return ibv_req_notify_cq(get(), 1) == 0; }

 private:
  Handle<ibv_cq, ibv_destroy_cq> queue_;
};

class MemoryRegion {
 public:
  /// `access` holds ibv_access_flags.
  static Result<MemoryRegion> create(const Device& device, const void* address, std::size_t size,
                                     unsigned access = IBV_ACCESS_LOCAL_WRITE);

  ibv_mr* get() const { return region_.get(); }
  std::uint32_t local_key() const { return region_->lkey; }
  std::uint32_t remote_key() const { return region_->rkey; }

 private:
  Handle<ibv_mr, ibv_dereg_mr> region_;
};

/// Must outlive the sends that use it.
class AddressHandle {
 public:
  /// On RoCE this resolves the neighbour, which blocks for about a second if the host is absent.
  static Result<AddressHandle> create(const Device& device, ibv_ah_attr path);

  ibv_ah* get() const { return handle_.get(); }

 private:
  Handle<ibv_ah, ibv_destroy_ah> handle_;
};

struct SharedReceiveQueueOptions {
  std::uint32_t depth = 0;
  std::uint32_t segments = 1;
  ibv_xrcd* xrc_domain = nullptr;       ///< Makes it an XRC SRQ.
  ibv_cq* completion_queue = nullptr;   ///< XRC only.
  ibv_pd* protection_domain = nullptr;  ///< The device's if null.
};

class SharedReceiveQueue {
 public:
  static Result<SharedReceiveQueue> create(const Device& device,
                                           const SharedReceiveQueueOptions& options);

  ibv_srq* get() const { return queue_.get(); }
  std::uint32_t depth() const { return depth_; }
  /// What XRC senders put in their work requests; 0 for a basic SRQ.
  std::uint32_t number() const { return number_; }
  /// Asks for one IBV_EVENT_SRQ_LIMIT_REACHED when fewer than `limit` receives are posted.
  bool arm(std::uint32_t limit);

 private:
  Handle<ibv_srq, ibv_destroy_srq> queue_;
  std::uint32_t depth_ = 0;
  std::uint32_t number_ = 0;
};

/// A guess at what a queue of `entries` pins, for error messages.
constexpr std::size_t queue_footprint(std::size_t entries) { return 4096 + 64 * entries; }

}  // namespace weft::verbs
