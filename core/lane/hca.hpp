#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/lane/connected_lane.hpp"
#include "core/lane/ud_lane.hpp"

namespace weft::lane {

/// One endpoint's use of an HCA port: the lanes on it, and what they share.
///
/// All receives complete on one queue. That makes an idle poll one verbs call, and keeps the order
/// between a connection's last frames and the datagrams that follow them.
class Hca {
 public:
  struct Options {
    verbs::Port port;
    const Settings& settings;
    EndpointAddress& self;  ///< Gets the port's part filled in, and must outlive this.
    Statistics& statistics;
    std::function<void()> on_event;  ///< Called on the service thread when a tick is needed.
  };

  static Result<std::unique_ptr<Hca>> open(Options options);

  const verbs::Port& port() const { return port_; }
  UdLane& ud() { return *ud_; }
  ConnectedLane& connected() { return *connected_; }
  verbs::RegistrationCache& cache() { return *cache_; }
  std::vector<SignalArrival>& signals() { return signals_; }

  /// Whether offer alone would miss nothing but what a tick does.
  bool is_calm() const { return !ud_->has_held() && !connected_->awaits_completions(); }
  template <typename Take>
  [[gnu::always_inline]] bool offer(Take take) {
    if (next_ == end_ && !fetch()) {
      connected_->replenish();
      ud_->queue_pair().replenish_when_idle();
      return true;
    }
    while (kind_of(*next_) >= RequestKind::rc_receive ? connected_->offer(*next_, take)
                                                      : ud_->offer(*next_, take)) {
      if (++next_ == end_) return true;
    }
    return false;
  }
  /// True if anything happened, in which case the lanes may have events. Needs an empty batch.
  bool poll(Batch& batch) {
    const bool arrived = next_ != end_ || fetch() || ud_->has_held();
    if (arrived) dispatch(batch);
    return (connected_->awaits_completions() && connected_->poll_sends()) || arrived;
  }
  void release() {
    connected_->release();
    if (std::exchange(had_datagrams_, false)) {
      ud_->queue_pair().replenish(poll_was_full_);
      ud_->release();
    }
  }
  void tick(Time now);

  /// Readable after prepare_sleep once there is a completion; then call drain_descriptor.
  int descriptor() const { return channel_.descriptor(); }
  void drain_descriptor() { channel_.drain(); }
  /// Poll once more after this. Gives the time by which to tick again.
  Time prepare_sleep(Time now);

  /// Why the port can no longer be used at all; empty while it can.
  const std::string& fatal_error() const { return fatal_error_; }
  /// Asks the device, and sets fatal_error if it is gone or has another address. What that does to
  /// requests can show before its event, so call this before blaming a peer or the network.
  void examine();

 private:
  Hca(verbs::Port port, std::function<void()> on_event);
  Result<> create_lanes(const Options& options);
  Result<> open_xrc_domain(const Options& options);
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
  void dispatch(Batch& batch);
  void on_async_event(const verbs::AsyncEvent& event);
  void recover_datagrams(Time now);
  void give_up(std::string_view cause);

  verbs::Port port_;
  std::shared_ptr<verbs::RegistrationCache> cache_;
  std::unique_ptr<BufferPool> pool_;
  verbs::XrcDomain xrc_domain_;
  verbs::CompletionChannel channel_;
  verbs::CompletionQueue completions_;
  std::vector<SignalArrival> signals_;
  std::unique_ptr<UdLane> ud_;
  std::unique_ptr<ConnectedLane> connected_;
  bool had_datagrams_ = false;
  bool poll_was_full_ = false;
  bool poll_failed_ = false;
  std::array<ibv_wc, 16> polled_{};
  const ibv_wc* next_ = nullptr;  // The part of polled_ that is yet to be handled.
  const ibv_wc* end_ = nullptr;
  Time next_recovery_;
  std::string fatal_error_;

  std::function<void()> on_event_;
  std::mutex mailbox_mutex_;
  std::vector<verbs::AsyncEvent> mailbox_;
  std::atomic<bool> has_mail_{false};
  verbs::Device::Subscription subscription_;
};

}  // namespace weft::lane
