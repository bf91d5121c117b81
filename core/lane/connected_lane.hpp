#pragma once

#include <list>

#include "core/lane/connected_receiver.hpp"
#include "core/lane/draining.hpp"
#include "core/lane/send_chain.hpp"

namespace weft::lane {

/// The rc and xrc lanes of one rail, which differ only in how their queue pairs are made and
/// shared. This class sends and starts RDMA; ConnectedReceiver has the other direction.
///
/// Sends complete on a queue of their own, which cannot overrun because signalled requests are
/// rationed. It is polled when a send queue needs room, while RDMA is under way, and at ticks.
/// Buffers do not wait for it: they come back when the peer has counted their frames.
class ConnectedLane {
 public:
  explicit ConnectedLane(const RailResources& resources)
      : receiver_(resources), resources_(resources) {}
  ~ConnectedLane();

  ConnectedReceiver& receiver() { return receiver_; }

  /// In the RESET state.
  Result<SendQueue*> create_queue(ConnectionKind kind);
  /// Once this returns, the HCA touches no memory for the queue. Its RDMA is reported as failed.
  void destroy(SendQueue& queue);
  /// Call when no receive completion is waiting.
  void destroy_drained(Time now) { draining_.destroy_due(now); }
  static void aim(ConnectedLink& link, std::uint32_t remote_label, std::uint32_t remote_xrc_queue);

  template <typename Write>
  [[gnu::always_inline]] static bool send_short(ConnectedLink& link, std::size_t size,
                                                Write write) {
    SendQueue& queue = *link.queue;
    ReplayLog& log = *link.log;
    if (queue.run_left == 0 || size > queue.inline_limit || !log.has_room()) [[unlikely]]
      return false;
    std::byte* const frame = log.next_record();
    log.append(size);
    link.segment.addr = reinterpret_cast<std::uintptr_t>(frame);
    link.segment.length = size;
    write(frame);
    if (--queue.run_left == 0) [[unlikely]] {
      link.lane->end_run(link);
      return true;
    }
    link.request.wr_id = queue.next_request();
    post(link, link.request);
    return true;
  }
  Frame reserve(ConnectedLink& link, FrameRequest request);
  void commit(ConnectedLink& link, std::size_t size);
  /// Between these two, the link's frames are posted a few at a time. Nothing else may be sent.
  void begin_chain() { is_chaining_ = true; }
  void end_chain(ConnectedLink& link);
  /// Whether a frame has found its window full since the last call.
  bool take_credit_stall() { return std::exchange(has_stalled_, false); }
  /// Tells the peer that no frame follows. False if there is no room just now. No probe follows
  /// either, so only its own completion can show that the queue still moves.
  bool finish(ConnectedLink& link) { return post_empty(link, finish_marks); }
  /// Sends something that asks nothing of the peer, and has the HCA report when it has arrived.
  void probe(ConnectedLink& link) { post_empty(link, empty_mark); }
  /// Returns how many bytes it started on; 0 if there is no room just now.
  std::size_t start_rdma(ConnectedLink& link, const RdmaRequest& rdma);
  /// Posts one read after each queue's flushed writes. Call it in every round while there is RDMA.
  void flush_writes();

  std::uint64_t rdma_bytes_in_flight() const { return rdma_bytes_; }
  /// True if any had completed.
  bool poll_sends();
  bool arm() { return send_completions_.get() == nullptr || send_completions_.arm(); }
  /// False if the event leaves the lane unusable.
  bool on_async_event(const verbs::AsyncEvent& event);
  bool broken() const { return poll_failed_ || receiver_.broken(); }
  void report_broken(SendQueue& queue, std::string reason, bool timed_out = false);

 private:
  static constexpr std::uint32_t ration = 2048;

  [[gnu::always_inline]] static void post(ConnectedLink& link, ibv_send_wr& request) {
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(link.queue->queue_pair.get(), &request, &refused))
        [[unlikely]] {
      link.lane->on_refusal(*link.queue, error);
    }
  }
  bool make_room(const SendQueue& queue);
  bool should_ask_for_count(const ConnectedLink& link) const;
  void post_any(ConnectedLink& link, ibv_send_wr& request, bool wants_completion);
  bool post_empty(ConnectedLink& link, std::uint32_t marks);
  void end_run(ConnectedLink& link);
  void plan_run(SendQueue& queue) const;
  void complete(SendQueue& queue, std::uint32_t position);
  void finish_rdma(SendQueue& queue, bool succeeded);
  bool plan_flush(ConnectedLink& link, const RdmaRequest& write);
  void on_send_completion(const ibv_wc& completion);
  void on_refusal(SendQueue& queue, int error);
  Result<> prepare_to_send();
  bool stop(SendQueue& queue);

  ConnectedReceiver receiver_;
  Buffer* staged_ = nullptr;
  bool reserved_inline_ = false;
  bool is_chaining_ = false;
  bool has_stalled_ = false;
  bool poll_failed_ = false;
  std::uint32_t rationed_ = 0;  // Work requests that outstanding signalled ones will complete.
  std::uint64_t rdma_bytes_ = 0;
  Buffer* flush_sink_ = nullptr;  // Kept apart, since the writes may hold all other buffers.
  std::vector<SendQueue*> unflushed_;
  SendChain chain_;
  Labels<SendQueue> queue_labels_;
  RailResources resources_;
  verbs::CompletionQueue send_completions_;
  std::list<SendQueue> queues_;
  Draining<verbs::QueuePair> draining_;
};
static_assert(FrameLane<ConnectedLane, ConnectedLink>);

}  // namespace weft::lane
