#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/lane/buffer_pool.hpp"
#include "core/verbs/queue_pair.hpp"

namespace weft::lane {

/// The low byte of a work request's id on a rail's main completion queue.
enum class RequestKind : std::uint8_t { datagram_send, datagram_receive, rc_receive, xrc_receive };

inline RequestKind kind_of(const ibv_wc& completion) {
  return static_cast<RequestKind>(completion.wr_id & 0xff);
}

/// Keeps a QP's own receive queue, or a shared one, supplied with buffers. Used buffers are
/// posted again in chains, which costs the HCA one doorbell for many.
///
/// Given neither, it stands in for a shared queue: it lends each of many queue pairs a share of its
/// buffers, and posts a used buffer to the queue pair that has it.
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
  /// Returns the buffers to the pool, so the queue that had them must be gone.
  ~ReceiveQueue();

  std::uint32_t depth() const { return slots_.size(); }
  /// Adds buffers up to `depth`, as far as the pool and the limit allow. True if it added any.
  bool grow_to(std::uint32_t depth);

  std::uint32_t share_size() const { return std::min(options_.max_depth, 16U); }
  /// Makes sure that a share is free, if the pool and the limit allow.
  bool prepare_share();
  /// Needs a free share. `borrower` must stay where it is until the recall.
  void lend_share(const verbs::QueuePair& borrower);
  void post_share(const verbs::QueuePair& borrower);
  /// Call just before destroying `borrower`.
  void recall_share(const verbs::QueuePair& borrower);
  /// Whether the completion's buffer is to be consumed. One of a share is not if it has been
  /// recalled since, or if it failed, since a broken queue pair would return it for ever.
  bool takes_back(const ibv_wc& completion) const {
    return !lends() || (completion.status == IBV_WC_SUCCESS &&
                        slots_[completion.wr_id >> 32].request.wr_id == completion.wr_id);
  }

  /// False for a completion from before the last restart.
  bool is_current(const ibv_wc& completion) const {
    return static_cast<std::uint32_t>(completion.wr_id) == label_;
  }
  /// The bytes that a completion received. They are the caller's until its next call. Posting
  /// again is left to idle polls while it can be, since the receiver may be waiting for these.
  [[gnu::always_inline]] const std::byte* consume(const ibv_wc& completion) {
    if (used_count_ >= urgent_length_) [[unlikely]]
      post_used();
    Slot& slot = slots_[completion.wr_id >> 32];
    slot.request.next = used_;
    used_ = &slot.request;
    ++used_count_;
    return reinterpret_cast<const std::byte*>(slot.segment.addr);
  }
  void replenish() {
    if (used_count_ >= chain_length_) post_used();
  }
  /// Posts every buffer anew, after the queue pair was reset.
  void restart();
  /// Whether the device has refused a receive.
  bool broken() const { return broken_; }

 private:
  struct alignas(64) Slot {
    ibv_recv_wr request;
    ibv_sge segment;
    Buffer* buffer;
  };

  struct Share {
    const verbs::QueuePair* borrower = nullptr;
    std::uint32_t label = 0;  ///< As label_, with a count of recalls.
  };

  bool lends() const { return options_.queue_pair == nullptr && options_.shared_queue == nullptr; }
  void add_slots(std::uint32_t depth);
  std::uint32_t share_of(const verbs::QueuePair* borrower) const;
  void post_to_borrowers();
  void add_to_used(std::uint32_t index, std::uint32_t label);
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
  std::vector<Share> shares_;  // Of share_size slots each, in their order.
};

}  // namespace weft::lane
