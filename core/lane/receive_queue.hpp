#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <vector>

#include "core/lane/buffer_pool.hpp"

namespace weft::lane {

/// The low byte of a work request's id on an endpoint's main completion queue.
enum class RequestKind : std::uint8_t { datagram_send, datagram_receive, rc_receive, xrc_receive };

inline RequestKind kind_of(const ibv_wc& completion) {
  return static_cast<RequestKind>(completion.wr_id & 0xff);
}

/// Keeps a QP's own receive queue, or a shared one, supplied with buffers. Used buffers are
/// posted again in chains, which costs the HCA one doorbell for many.
class ReceiveQueue {
 public:
  struct Options {
    RequestKind kind;
    ibv_qp* queue_pair = nullptr;
    ibv_srq* shared_queue = nullptr;
    std::uint32_t offset = 0;  ///< Where in its buffer a receive starts.
    std::uint32_t max_depth = 0;
  };

  ReceiveQueue(BufferPool& pool, const Options& options);
  ReceiveQueue(const ReceiveQueue&) = delete;
  ReceiveQueue& operator=(const ReceiveQueue&) = delete;

  std::uint32_t depth() const { return slots_.size(); }
  /// Adds buffers up to `depth`, as far as the pool and the limit allow. True if it added any.
  bool grow_to(std::uint32_t depth);

  /// False for a completion from before the last restart.
  bool is_current(const ibv_wc& completion) const {
    return static_cast<std::uint32_t>(completion.wr_id) == label_;
  }
  const std::byte* peek(const ibv_wc& completion) const {
    return reinterpret_cast<const std::byte*>(slots_[completion.wr_id >> 32].segment.addr);
  }
  /// The bytes that a completion received. They are the caller's until the next replenish.
  const std::byte* consume(const ibv_wc& completion) {
    Slot& slot = slots_[completion.wr_id >> 32];
    slot.request.next = used_;
    used_ = &slot.request;
    ++used_count_;
    return reinterpret_cast<const std::byte*>(slot.segment.addr);
  }
  void replenish() {
    if (used_count_ >= chain_length_) post_used();
  }
  /// For a message that its receiver waits for: leaves the work to an idle poll while it can.
  void replenish_if_urgent() {
    if (used_count_ >= urgent_length_) post_used();
  }
  /// Posts every buffer anew, after the queue pair was reset.
  void restart();
  /// Whether the device has refused a receive.
  bool broken() const { return broken_; }

 private:
  struct Slot {
    ibv_recv_wr request;
    ibv_sge segment;
  };

  void add_to_used(std::uint32_t index);
  void post_used();

  std::vector<Slot> slots_;
  ibv_recv_wr* used_ = nullptr;
  std::uint32_t used_count_ = 0;
  std::uint32_t chain_length_ = 1;
  std::uint32_t urgent_length_ = 1;
  std::uint32_t label_;  // The kind, and above it a count of restarts.
  bool broken_ = false;
  BufferPool& pool_;
  Options options_;
};

}  // namespace weft::lane
