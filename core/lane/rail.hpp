#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/lane/connected_lane.hpp"
#include "core/lane/ud_lane.hpp"

namespace weft::lane {

/// One port's queues and buffers, for one endpoint. It has none until it listens.
///
/// All receives complete on one queue, which makes an idle poll one verbs call.
class Rail {
 public:
  enum class Health : std::uint8_t {
    up,
    down,    ///< Until the port is active again. The queues are kept.
    broken,  ///< The queues must be made anew.
    gone,    ///< The device has failed for good.
  };
  /// What an endpoint's rails share.
  struct Context {
    const Settings& settings;
    UdLane& ud;
    Events& events;
    Statistics& statistics;
    std::function<void()> on_event;  ///< Called on the service thread when a tick is needed.
  };

  static Result<std::unique_ptr<Rail>> open(std::uint8_t index, verbs::Port port, Context context);

  std::uint8_t index() const { return datagrams_.rail(); }
  const verbs::Port& port() const { return port_; }
  memory::RegistrationCache& cache() { return *cache_; }
  UdQueuePair& datagrams() { return datagrams_; }
  const verbs::XrcDomain& xrc_domain() const { return xrc_domain_; }
  /// Only while it listens.
  ConnectedLane& connected() { return *connected_; }

  /// Creates the UD queue pair, so that its number can be given out. It registers no memory.
  Result<> reserve_number();
  Result<> listen();
  bool listens() const { return connected_ != nullptr; }
  /// Whether a frame may be waiting for a peer's count. Asking clears it.
  bool needs_counts() {
    return (listens() && connected_->take_credit_stall()) || frame_pool_.is_exhausted();
  }
  /// Needs all connections ended. A broken rail may then listen again.
  void close_queues();

  /// Only while it listens. True if anything but frames came, which may have left events or work
  /// for the ud lane.
  template <FrameVisitor Visit>
  [[gnu::always_inline]] bool poll(Visit& visit) {
    if (next_ == end_ && !fetch()) {
      connected_->receiver().replenish();
      datagrams_.replenish();
      return false;
    }
    bool eventful = false;
    bool more = true;
    do {
      const ibv_wc& completion = *next_++;
      Arrival arrival;
      if (ConnectedLink* link = connected_->receiver().plain_sender(completion)) [[likely]] {
        arrival = {link, connected_->receiver().take_frame(*link, completion)};
      } else {
        arrival = on_other(completion);
        eventful |= arrival.link == nullptr || has_news();
        if (arrival.link == nullptr) continue;
      }
      more = visit(*arrival.link, arrival.frame);
    } while (next_ != end_ && more);
    return eventful;
  }
  void tick(Time now);

  /// Readable once there is a solicited completion, and after prepare_sleep once there is any. Then
  /// call drain_descriptor.
  int descriptor() const { return channel_.descriptor(); }
  void drain_descriptor() {
    if (channel_.drain() != 0) completions_.arm_for_solicited();
  }
  /// Poll once more after this. Gives the time by which to tick again.
  Time prepare_sleep(Time now);

  Health health() const { return health_; }
  /// Completes "port X ...": why it was last not up, or how its address has changed.
  const std::string& problem() const { return problem_; }
  /// Asks the device. What a failure does to requests can show before its event, so call this
  /// before blaming a peer or the network.
  void examine();
  /// Whether the port has got another address, which ends its connections.
  bool has_new_address() const { return readdressed_; }
  bool has_ever_moved() const { return has_moved_; }
  bool take_address_change() { return std::exchange(readdressed_, false); }

 private:
  Rail(std::uint8_t index, verbs::Port port, Context context);
  Result<> open_xrc_domain();
  [[gnu::always_inline]] bool fetch() {
    const int count = ibv_poll_cq(completions_.get(), polled_.size(), polled_.data());
    if (count <= 0) {
      poll_failed_ |= count < 0;
      return false;
    }
    next_ = polled_.data();
    end_ = next_ + count;
    return true;
  }
  Arrival on_other(const ibv_wc& completion);
  bool has_news() const { return context_.ud.has_work() || !context_.events.signals.empty(); }
  void read_mail();
  void on_async_event(const verbs::AsyncEvent& event);
  void follow_address(const std::string& change);
  void recover_datagrams(Time now);
  void set_health(Health health, std::string problem);

  const ibv_wc* next_ = nullptr;  // The part of polled_ that is yet to be handled.
  const ibv_wc* end_ = nullptr;
  Context context_;
  verbs::Port port_;
  std::shared_ptr<memory::RegistrationCache> cache_;
  BufferPool datagram_pool_;
  BufferPool frame_pool_;
  verbs::XrcDomain xrc_domain_;
  verbs::CompletionChannel channel_;
  verbs::CompletionQueue completions_;
  UdQueuePair datagrams_;
  std::unique_ptr<ConnectedLane> connected_;
  bool poll_failed_ = false;
  bool readdressed_ = false;
  bool has_moved_ = false;
  Health health_ = Health::up;
  std::string problem_;
  Time next_recovery_;
  std::array<ibv_wc, 16> polled_{};

  std::mutex mailbox_mutex_;
  std::vector<verbs::AsyncEvent> mailbox_;
  std::atomic<bool> has_mail_{false};
  verbs::Device::Subscription subscription_;
};

}  // namespace weft::lane
