#pragma once

#include <optional>

#include "core/base/bytes.hpp"
#include "core/base/ring.hpp"
#include "core/lane/receive_queue.hpp"
#include "core/verbs/queue_pair.hpp"

namespace weft::lane {

/// An endpoint's UD queue pair. It may lose datagrams, and does while it recovers from an error.
class UdQueuePair {
 public:
  static constexpr std::uint32_t send_depth = 128;
  static constexpr std::uint32_t max_receive_depth = 768;

  struct Destination {
    ibv_ah* path = nullptr;
    std::uint32_t queue_pair = 0;
  };

  UdQueuePair(const verbs::Port& port, BufferPool& pool) : port_(port), pool_(pool) {}
  Result<> open(ibv_cq* completions);
  verbs::QpNumber number() const { return queue_pair_.number(); }

  bool has_room() const { return posted_ - completed_ < send_depth; }
  /// The caller keeps the buffer, and may change only aligned words of it, until it retires it.
  void send(const Destination& to, Buffer& buffer);
  /// False if there is no room just now.
  bool send_copy(const Destination& to, ByteView bytes);
  /// Returns the buffer to the pool once the HCA has finished with it.
  void retire(Buffer& buffer) {
    if (buffer.last_send <= completed_) return pool_.give(buffer);
    retiring_.push(&buffer);
  }

  void on_send_completion(const ibv_wc& completion);
  /// What on_receive_completion would give, with no effect.
  ByteView peek(const ibv_wc& completion) const {
    if (!receives_->is_current(completion) || completion.status != IBV_WC_SUCCESS ||
        completion.byte_len < verbs::grh_size) {
      return {};
    }
    return {receives_->peek(completion) + verbs::grh_size, completion.byte_len - verbs::grh_size};
  }
  /// Reuses the buffer of a datagram that was peeked at.
  void consume(const ibv_wc& completion) {
    receives_->consume(completion);
    receives_->replenish_if_urgent();
  }
  void replenish_when_idle() { receives_->replenish(); }
  /// The datagram, valid until replenish; empty if the completion brought none.
  ByteView on_receive_completion(const ibv_wc& completion);
  /// `busy` says that more completions were waiting than one poll took.
  void replenish(bool busy);

  void mark_failed() { failed_ = true; }
  bool failed() const { return failed_ || receives_->broken(); }
  /// Resets the queue pair after a failure. It keeps its number.
  Result<> recover();

 private:
  bool post(const Destination& to, ibv_sge segment);
  void release_retired();

  const verbs::Port& port_;
  BufferPool& pool_;
  verbs::QueuePair queue_pair_;
  std::unique_ptr<ReceiveQueue> receives_;
  Ring<Buffer*> retiring_;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
  std::uint32_t burst_ = 0;  // Datagrams received since the completion queue was last empty.
  bool failed_ = false;
};

}  // namespace weft::lane
