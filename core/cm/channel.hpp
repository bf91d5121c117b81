#pragma once

#include <deque>
#include <mutex>
#include <unordered_map>

#include "core/base/descriptor.hpp"
#include "core/base/service_thread.hpp"
#include "core/cm/datagram_carrier.hpp"
#include "core/cm/id_state.hpp"
#include "core/cm/in_band_backend.hpp"

namespace weft::cm {

/// A channel's ids, engines and waiting events, under one lock. The service thread keeps the
/// engines going; QPs move only on the thread that takes an event or makes a call.
class ChannelState final : public EventSink, public std::enable_shared_from_this<ChannelState> {
 public:
  static Result<std::shared_ptr<ChannelState>> open(const ChannelOptions& options);
  /// An in-band channel with no descriptor and no help from the service thread. The caller feeds
  /// the carrier's engine arrivals and the time, on the thread that uses the channel, then polls.
  static Channel host(std::shared_ptr<Carrier> carrier);
  explicit ChannelState(ChannelOptions options) : options_(std::move(options)) {}
  ~ChannelState();

  Result<Id> create_id(const IdOptions& options);
  void destroy(IdState& id);
  std::optional<Event> poll();
  int descriptor() const { return doorbell_.get(); }
  ChannelCounters counters();

  /// Runs `work` under the lock, then sees to the events and timers that it caused.
  template <typename Work>
  auto locked(Work work) {
    const std::lock_guard lock(mutex_);
    was_called_ = true;
    auto result = work();
    settle();
    return result;
  }

  void post(IdKey id, Event event) override;
  void admit(IdKey listener, std::unique_ptr<Backend> request, Event event) override;

 private:
  struct Waiting {
    Event event;
    IdKey request = {};
  };

  Result<> open_in_band();
  void start_in_band(std::shared_ptr<Carrier> carrier);
  Result<RdmacmEngine*> open_rdmacm();
  IdState& add(const IdTraits& traits, std::unique_ptr<Backend> backend, IdState::Phase phase);
  std::optional<Event> take_event();
  void serve_in_band();
  void progress_rdmacm();
  void on_device_event(const verbs::AsyncEvent& event);
  void settle();
  void schedule_service();
  void linger();

  ChannelOptions options_;
  std::mutex mutex_;
  Descriptor doorbell_;
  bool ringing_ = false;
  bool armed_ = true;        // The next in-band arrival wakes the service thread.
  bool was_called_ = false;  // By the application, since the service thread last came.
  Time scheduled_ = never;
  std::uint64_t last_key_ = 0;
  std::optional<RdmacmEngine> rdmacm_;
  std::optional<InBandHost> in_band_;
  DatagramCarrier* datagrams_ = nullptr;  // The carrier, unless the channel is hosted.
  std::unordered_map<IdKey, IdState> ids_;
  std::deque<Waiting> events_;
  verbs::Device::Subscription device_events_;
  service::Watch rdmacm_watch_;
  service::Watch in_band_watch_;
  bool closing_ = false;
};

}  // namespace weft::cm
