#pragma once

#include <optional>

#include "core/lane/events.hpp"
#include "core/lane/labels.hpp"
#include "core/lane/receive_queue.hpp"
#include "core/lane/send_queue.hpp"
#include "core/verbs/xrc_domain.hpp"
#include "weft/statistics.hpp"

namespace weft::lane {

/// What a rail lends to its connected lanes.
struct RailResources {
  const verbs::Port& port;
  const Settings& settings;
  ibv_cq* receive_completions;
  const verbs::CompletionChannel& channel;
  const verbs::XrcDomain& xrc_domain;
  BufferPool& pool;
  Events& events;
  Statistics& statistics;
};

// A send's immediate data is the label of the receiver's link, and these marks.
inline constexpr std::uint32_t count_request_mark = 1U << 30;
inline constexpr std::uint32_t empty_mark = 1U << 31;  ///< It holds no frame.
inline constexpr std::uint32_t finish_marks = empty_mark | count_request_mark;

/// Receives for all of a rail's connections.
///
/// RC and XRC each have one shared receive queue, made for the first connection. It grows with
/// the connections, and when it runs low. On a device without those, each RC queue pair gets a few
/// buffers of its own, and all of them no more than a shared queue could grow to.
class ConnectedReceiver {
 public:
  explicit ConnectedReceiver(const RailResources& resources) : resources_(resources) {}

  /// The most buffers that one shared receive queue holds.
  static std::uint32_t max_depth(const verbs::Device& device, const Settings& settings);
  bool shares_receives() const { return resources_.port.device->supports_srq(); }

  // The steps in the life of an RC queue pair. It is `started` once it has left the RESET state.
  Result<> prepare_for(verbs::QueuePairOptions& options);
  void on_created(const verbs::QueuePair& queue_pair);
  void on_started(const verbs::QueuePair& queue_pair);
  void before_destroying(const verbs::QueuePair& queue_pair);

  /// Creates an XRC receive QP, or with a number shares one that a neighbour created.
  Result<verbs::QueuePair> open_target(std::optional<verbs::QpNumber> number);
  std::uint32_t xrc_queue_number() const { return xrc_.queue.number(); }

  void add(ConnectedLink& link) { link.label = links_.add(link); }
  /// No further frame for the link is handled.
  void remove(ConnectedLink& link) { links_.remove(link.label); }

  /// The link that sent a frame with no mark; null for any other completion.
  ConnectedLink* plain_sender(const ibv_wc& completion) const {
    return has_label(completion) ? links_.find(completion.imm_data) : nullptr;
  }
  /// The frame is valid until the next call on this class.
  [[gnu::always_inline]] ByteView take_frame(ConnectedLink& link, const ibv_wc& completion) {
    ++link.received.value;
    return {queue_of(completion).consume(completion), completion.byte_len};
  }
  /// For a receive completion with no plain sender.
  Arrival on_other(const ibv_wc& completion);
  void replenish() {
    if (rc_.receives) rc_.receives->replenish();
    if (xrc_.receives) xrc_.receives->replenish();
  }

  /// False if the event leaves a queue unusable.
  bool on_async_event(const verbs::AsyncEvent& event);
  bool broken() const;

 private:
  struct SharedQueue {
    std::unique_ptr<ReceiveQueue> receives;  // Its buffers must outlast the queue.
    verbs::SharedReceiveQueue queue;
  };

  static bool has_label(const ibv_wc& completion) {
    return completion.status == IBV_WC_SUCCESS && (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
  }
  ReceiveQueue& queue_of(const ibv_wc& completion) {
    return *receives_[static_cast<std::size_t>(kind_of(completion))];
  }
  Result<> prepare_shared(RequestKind kind);
  Result<> prepare_own_receives();
  void grow(SharedQueue& shared, std::uint32_t depth);
  void on_count_request(ConnectedLink& link, const ReceiveQueue& queue);

  std::array<ReceiveQueue*, 4> receives_{};  // By RequestKind.
  Labels<ConnectedLink> links_;
  Credits credits_;
  SharedQueue rc_;
  SharedQueue xrc_;
  RailResources resources_;
};

}  // namespace weft::lane
