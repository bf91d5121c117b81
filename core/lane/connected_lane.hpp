#pragma once

#include <list>
#include <optional>

#include "core/base/bytes.hpp"
#include "core/lane/draining.hpp"
#include "core/lane/labels.hpp"
#include "core/lane/receive_queue.hpp"
#include "core/lane/send_queue.hpp"
#include "core/verbs/xrc_domain.hpp"
#include "weft/statistics.hpp"

namespace weft::lane {

/// The rc and xrc lanes, which differ only in how their queue pairs are made and shared.
///
/// Each has one shared receive queue, made for the first connection. On a device without those,
/// each RC queue pair gets a few buffers of its own, and all of them no more than a shared queue
/// could grow to. A send's immediate data is
/// the label of the receiver's link. Sends complete on a queue of their own, which is polled only
/// while a signalled request is outstanding, and cannot overrun because those are rationed.
class ConnectedLane {
 public:
  static constexpr std::size_t max_inline = 220;  // Makes a 256-byte work request.

  struct Options {
    const verbs::Port& port;
    const Settings& settings;
    ibv_cq* receive_completions;
    const verbs::CompletionChannel& channel;
    const verbs::XrcDomain& xrc_domain;
  };
  struct Breakage {
    SendQueue* queue;
    std::string reason;
  };
  /// What the layer above must collect after a poll or a tick.
  struct Events {
    std::vector<std::uint32_t> finished_reads;
    std::vector<Breakage> breakages;
  };

  ConnectedLane(const Options& options, BufferPool& pool, std::vector<SignalArrival>& signals,
                Statistics& statistics);

  /// The most buffers that one shared receive queue holds.
  static std::uint32_t max_receive_depth(const verbs::Device& device, const Settings& settings);

  // Set-up, in connected_setup.cpp.
  /// In the RESET state.
  Result<SendQueue*> create_queue(Lane lane);
  bool shares_receives() const { return options_.port.device->supports_srq(); }
  /// Call once an RC queue pair has left the RESET state.
  void start_receiving(SendQueue& queue);
  void destroy(SendQueue& queue);
  /// Call when no receive completion is waiting.
  void destroy_flushed(Time now) { draining_.destroy_due(now); }
  /// Creates an XRC receive QP, or with a number shares one that a neighbour created.
  Result<verbs::QueuePair> open_target(std::optional<verbs::QpNumber> number);
  std::uint32_t xrc_queue_number() const { return xrc_.queue.number(); }
  void add(ConnectedLink& link) { link.label = links_.add(link); }
  void remove(ConnectedLink& link) { links_.remove(link.label); }
  void aim(ConnectedLink& link, std::uint32_t remote_label, std::uint32_t remote_xrc_queue);

  /// Whether a frame written at small_frame may go to send_small without a reservation.
  static bool can_send_small(const ConnectedLink& link, std::size_t size) {
    return link.queue->quiet_room != 0 && size <= link.queue->inline_limit;
  }
  std::byte* small_frame() { return scratch_.data(); }
  [[gnu::always_inline]] void send_small(ConnectedLink& link, std::size_t size) {
    SendQueue& queue = *link.queue;
    --queue.quiet_room;
    link.segment.length = size;
    link.request.wr_id = queue.next_request();
    post(queue, link.request);
  }
  Frame reserve(ConnectedLink& link, std::size_t wanted);
  void commit(ConnectedLink& link, std::size_t size) { send_reserved(link, size, 0); }
  /// False if there is no room just now.
  bool signal(ConnectedLink& link, Signal signal);
  /// Sends a signal that asks nothing of the peer, and has the HCA report when it has arrived.
  void probe(ConnectedLink& link);
  /// Returns how many bytes it started on; 0 if there is no room just now.
  std::size_t read(ConnectedLink& link, const Read& read);

  template <typename Take>
  [[gnu::always_inline]] bool offer(const ibv_wc& completion, Take take) {
    ReceiveQueue* queue = receives_[static_cast<std::size_t>(kind_of(completion))];
    ConnectedLink* link = sender_of_frame(completion);
    if (link == nullptr || !take(*link, ByteView{queue->peek(completion), completion.byte_len})) {
      return false;
    }
    link->heard = true;
    queue->consume(completion);
    queue->replenish_if_urgent();
    return true;
  }
  void on_receive(const ibv_wc& completion, Batch& batch) {
    unreplenished_ = true;
    ReceiveQueue& queue = *receives_[static_cast<std::size_t>(kind_of(completion))];
    ConnectedLink* link = sender_of_frame(completion);
    if (link == nullptr) [[unlikely]]
      return on_unusual_receive(completion, queue);
    link->heard = true;
    batch.add({link, queue.consume(completion), completion.byte_len});
  }
  void release() {
    if (std::exchange(unreplenished_, false)) replenish();
  }
  void replenish() {
    if (rc_.receives) rc_.receives->replenish();
    if (xrc_.receives) xrc_.receives->replenish();
  }

  std::uint64_t bytes_being_read() const { return bytes_being_read_; }
  bool awaits_completions() const { return rationed_ != 0; }
  /// True if any had completed.
  bool poll_sends();
  bool arm() { return send_completions_.get() == nullptr || send_completions_.arm(); }
  /// False if the event leaves the lane unusable.
  bool on_async_event(const verbs::AsyncEvent& event);
  bool broken() const;
  void report_broken(SendQueue& queue, std::string reason);
  Events& events() { return events_; }

 private:
  static constexpr std::uint32_t signal_mark = 1U << 31;  // In the immediate data.
  static constexpr std::uint32_t ration = 2048;

  struct SharedQueue {
    verbs::SharedReceiveQueue queue;
    std::unique_ptr<ReceiveQueue> receives;
  };

  ConnectedLink* sender_of_frame(const ibv_wc& completion) const {
    if (completion.status != IBV_WC_SUCCESS || (completion.wc_flags & IBV_WC_WITH_IMM) == 0) {
      return nullptr;
    }
    return links_.find(completion.imm_data);
  }
  [[gnu::always_inline]] void post(SendQueue& queue, ibv_send_wr& request) {
    if (const int error = ibv_post_send(queue.queue_pair.get(), &request, &refused_)) [[unlikely]] {
      on_refusal(queue, error);
    }
  }
  bool has_room(const SendQueue& queue) const;
  void post_general(ConnectedLink& link, ibv_send_wr request, bool wants_completion);
  void send_reserved(ConnectedLink& link, std::size_t size, std::uint32_t mark);
  static void update_quiet_room(SendQueue& queue);
  void complete(SendQueue& queue, std::uint32_t position);
  void on_send_completion(const ibv_wc& completion);
  void on_unusual_receive(const ibv_wc& completion, ReceiveQueue& queue);
  void on_refusal(SendQueue& queue, int error);
  Result<> prepare_to_receive(Lane lane);
  Result<> prepare_own_receives();
  Result<> prepare_to_send();
  void grow(SharedQueue& shared);

  alignas(64) std::array<std::byte, max_inline> scratch_{};
  ibv_send_wr* refused_ = nullptr;
  Buffer* staged_ = nullptr;
  bool reserved_inline_ = false;
  bool unreplenished_ = false;
  bool poll_failed_ = false;
  std::uint32_t rationed_ = 0;  // Work requests that outstanding signalled ones will complete.
  std::array<ReceiveQueue*, 4> receives_{};  // By RequestKind.
  Labels<ConnectedLink> links_;
  Labels<SendQueue> queue_labels_;
  Options options_;
  BufferPool& pool_;
  std::vector<SignalArrival>& signals_;
  Statistics& statistics_;
  Events events_;
  verbs::CompletionQueue send_completions_;
  SharedQueue rc_;
  SharedQueue xrc_;
  std::list<SendQueue> queues_;
  Draining<verbs::QueuePair> draining_;
  std::uint64_t bytes_being_read_ = 0;
};

}  // namespace weft::lane
