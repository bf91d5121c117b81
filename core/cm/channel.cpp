#include "core/cm/channel.hpp"

#include <sys/eventfd.h>

#include <cerrno>

#include "core/topo/choice.hpp"

namespace weft::cm {
namespace {

constexpr Duration unarmed_interval = std::chrono::milliseconds(10);

}  // namespace

Result<std::shared_ptr<ChannelState>> ChannelState::open(const ChannelOptions& options) {
  if (options.timeout <= Duration::zero() || options.timeout > std::chrono::hours(24)) {
    return fail(Status::invalid_argument, "a channel's timeout must be from 1 ms to 24 hours");
  }
  auto channel = std::make_shared<ChannelState>(options);
  channel->doorbell_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!channel->doorbell_) return fail_errno(errno, "cannot create a channel's descriptor");
  if (options.engine == Engine::in_band) {
    if (auto opened = channel->open_in_band(); !opened) return fail(opened);
  } else if (!options.device.empty()) {
    return fail(Status::invalid_argument,
                "librdmacm chooses the device by IP address; bind to an address of {} instead",
                options.device);
  } else if (auto opened = channel->open_rdmacm(); !opened) {
    return fail(opened);
  }
  return channel;
}

Channel ChannelState::host(std::shared_ptr<Carrier> carrier) {
  auto channel = std::make_shared<ChannelState>(ChannelOptions{});
  channel->start_in_band(std::move(carrier));
  return Channel(std::move(channel));
}

void ChannelState::start_in_band(std::shared_ptr<Carrier> carrier) {
  in_band_.emplace(InBandHost{std::move(carrier), *this, [this] { return open_rdmacm(); }});
}

Result<> ChannelState::open_in_band() {
  auto settings = process_settings();
  if (!settings) return fail(settings);
  if (!options_.device.empty()) settings->device = options_.device;
  const auto port = topo::choose_port(*settings);
  if (!port) return fail(port);
  auto carrier = DatagramCarrier::open(*port, options_.timeout);
  if (!carrier) return fail(carrier);
  datagrams_ = carrier->get();
  start_in_band(std::move(*carrier));
  {
    const std::lock_guard lock(mutex_);
    in_band_watch_ = service::Watch(
        datagrams_->descriptor(), [this] { serve_in_band(); }, service::Watch::Trigger::edge);
  }
  if (!in_band_watch_.started()) return in_band_watch_.started();
  return verbs::move_into(
      device_events_,
      port->device->subscribe([this](const verbs::AsyncEvent& event) { on_device_event(event); }));
}

Result<RdmacmEngine*> ChannelState::open_rdmacm() {
  if (!rdmacm_) {
    auto channel = open_rdmacm_channel();
    if (!channel) return fail(channel);
    rdmacm_.emplace(RdmacmEngine{std::move(*channel), *this, options_.timeout});
    rdmacm_watch_ = service::Watch(rdmacm_->channel->fd, [this] {
      const std::lock_guard lock(mutex_);
      progress_rdmacm();
      settle();
    });
  }
  if (!rdmacm_watch_.started()) return fail(rdmacm_watch_.started());
  return &*rdmacm_;
}

void ChannelState::progress_rdmacm() {
  if (!rdmacm_ || closing_) return;
  rdmacm_->progress();
  if (!rdmacm_->rejoining.empty()) rdmacm_watch_.wake_at(rdmacm_->deadline());
}

ChannelState::~ChannelState() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  device_events_.reset();
  rdmacm_watch_ = {};
  in_band_watch_ = {};
  ids_.clear();
  if (datagrams_ != nullptr) linger();
}

/// Gives lost DREQs a few more tries: after this, nothing would tell their peers.
void ChannelState::linger() {
  DatagramCarrier& carrier = *datagrams_;
  const Time end = Clock::now() + std::chrono::milliseconds(500);
  for (carrier.progress(true); carrier.is_busy() && Clock::now() < end; carrier.progress(true)) {
    wait_readable(carrier.descriptor(), Clock::now() + std::chrono::milliseconds(1));
  }
}

// While the application works through a queue of events, being woken for each arrival would only
// take its lock and its core. The service thread then looks in by the clock.
void ChannelState::serve_in_band() {
  const std::lock_guard lock(mutex_);
  armed_ = !std::exchange(was_called_, false) || events_.empty();
  datagrams_->progress(armed_);
  scheduled_ = never;
  settle();
}

void ChannelState::on_device_event(const verbs::AsyncEvent& event) {
  if (event.type != IBV_EVENT_DEVICE_FATAL) return;
  const std::lock_guard lock(mutex_);
  for (const auto& id : ids_) post(id.first, {.kind = EventKind::device_removed});
  settle();
}

void ChannelState::schedule_service() {
  if (!armed_ && events_.empty()) {
    armed_ = true;
    datagrams_->progress(true);
    in_band_->deliver_events();
  }
  Time deadline = datagrams_->next_deadline();
  if (!armed_) deadline = std::min(deadline, Clock::now() + unarmed_interval);
  if (deadline < scheduled_) {
    scheduled_ = deadline;
    in_band_watch_.wake_at(deadline);
  }
}

void ChannelState::settle() {
  if (in_band_ && !closing_) {
    in_band_->deliver_events();
    if (datagrams_ != nullptr) schedule_service();
  }
  while (!events_.empty() && !ids_.contains(events_.front().event.id)) events_.pop_front();
  if (!doorbell_ || ringing_ != events_.empty()) return;
  ringing_ = !ringing_;
  eventfd_t count = 1;
  ringing_ ? ::eventfd_write(doorbell_.get(), count) : ::eventfd_read(doorbell_.get(), &count);
}

IdState& ChannelState::add(const IdTraits& traits, std::unique_ptr<Backend> backend,
                           IdState::Phase phase) {
  const IdKey key{++last_key_};
  backend->key = key;
  return ids_.try_emplace(key, traits, std::move(backend), phase).first->second;
}

Result<Id> ChannelState::create_id(const IdOptions& options) {
  const auto traits = check_id_options(options, options_.engine);
  if (!traits) return fail(traits);
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Backend> backend;
  // An IPOIB id only joins groups, which is the kernel's work on either engine.
  if (in_band_ && traits->space != PortSpace::ipoib) {
    backend = std::make_unique<InBandBackend>(*in_band_, *traits);
  } else if (const auto kernel = open_rdmacm()) {
    auto joiner = std::make_unique<RdmacmBackend>(**kernel, *traits);
    if (datagrams_ != nullptr && datagrams_->port().link_layer == verbs::LinkLayer::infiniband) {
      joiner->prefer(datagrams_->port());
    }
    backend = std::move(joiner);
  } else {
    return fail(kernel);
  }
  IdState& id = add(*traits, std::move(backend), IdState::Phase::idle);
  id.context = options.context;
  return Id(shared_from_this(), &id);
}

void ChannelState::destroy(IdState& id) {
  const std::lock_guard lock(mutex_);
  const IdKey key = id.backend().key;
  if (id.phase() == IdState::Phase::listening) {
    for (const Waiting& waiting : events_) {
      if (waiting.event.id == key) ids_.erase(waiting.request);
    }
  }
  ids_.erase(key);
  settle();
}

void ChannelState::post(IdKey id, Event event) {
  event.id = id;
  events_.push_back({std::move(event)});
}

void ChannelState::admit(IdKey listener, std::unique_ptr<Backend> request, Event event) {
  IdState& id = add(ids_.at(listener).traits(), std::move(request), IdState::Phase::requested);
  post(listener, std::move(event));
  events_.back().request = id.backend().key;
}

std::optional<Event> ChannelState::take_event() {
  while (!events_.empty()) {
    Waiting waiting = std::move(events_.front());
    events_.pop_front();
    const auto id = ids_.find(waiting.event.id);
    if (id == ids_.end() || !id->second.absorb(waiting.event)) continue;
    waiting.event.context = id->second.context;
    if (const auto request = ids_.find(waiting.request); request != ids_.end()) {
      request->second.context = id->second.context;
      waiting.event.request = Id(shared_from_this(), &request->second);
    }
    return std::move(waiting.event);
  }
  return std::nullopt;
}

std::optional<Event> ChannelState::poll() {
  return locked([this] {
    // Looking for oneself saves waiting for the service thread.
    if (events_.empty() && in_band_) {
      if (datagrams_ != nullptr) datagrams_->progress(false);
      in_band_->deliver_events();
    }
    if (events_.empty()) progress_rdmacm();
    return take_event();
  });
}

ChannelCounters ChannelState::counters() {
  const std::lock_guard lock(mutex_);
  if (datagrams_ == nullptr) return {};
  return {datagrams_->engine().counters().retransmissions, datagrams_->dropped()};
}

}  // namespace weft::cm
