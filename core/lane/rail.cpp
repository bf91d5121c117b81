#include "core/lane/rail.hpp"

#include "core/base/log.hpp"

namespace weft::lane {
namespace {

/// A link that is down fails the queue pair again with every send.
constexpr Duration recovery_interval = std::chrono::milliseconds(20);
constexpr std::size_t first_datagram_buffers = 64;
constexpr std::size_t first_frame_buffers = 16;

}  // namespace

Rail::Rail(std::uint8_t index, verbs::Port port, Context context)
    : context_(std::move(context)),
      port_(std::move(port)),
      cache_(memory::RegistrationCache::of(port_.device)),
      datagram_pool_(*port_.device, *cache_, datagram_buffer_size),
      frame_pool_(*port_.device, *cache_, max_frame_size),
      datagrams_(index, port_) {}

Result<std::unique_ptr<Rail>> Rail::open(std::uint8_t index, verbs::Port port, Context context) {
  if (port.mtu < IBV_MTU_512) {
    return fail(Status::unsupported, "the MTU of {} is 256 bytes; raise it to 512 or more",
                port.name());
  }
  std::unique_ptr<Rail> rail(new Rail(index, std::move(port), std::move(context)));
  verbs::Device& device = *rail->port_.device;
  Result<> made = rail->open_xrc_domain();
  if (made) made = verbs::move_into(rail->channel_, verbs::CompletionChannel::create(device));
  if (!made) return fail(made);
  auto subscription = device.subscribe([self = rail.get()](const auto& event) {
    std::unique_lock lock(self->mailbox_mutex_);
    self->mailbox_.push_back(event);
    self->has_mail_.store(true);
    lock.unlock();
    self->context_.on_event();
  });
  if (!subscription) return fail(subscription);
  rail->subscription_ = std::move(*subscription);
  return rail;
}

Result<> Rail::open_xrc_domain() {
  const LaneSet& lanes = context_.settings.lanes;
  if (!lanes.xrc) return {};
  const Result<> opened =
      verbs::move_into(xrc_domain_, verbs::XrcDomain::open_for_job(*port_.device));
  if (opened) return {};
  if (!lanes.ud && !lanes.rc) {
    return fail(opened.error().status, "the xrc lane is unavailable: {}. Add rc to FI_WEFT_LANES",
                opened.error().message);
  }
  fall_back("xrc", "going on without the xrc lane: " + opened.error().message);
  return {};
}

Result<> Rail::reserve_number() {
  if (datagrams_.number() != verbs::QpNumber{}) return {};
  const verbs::Device& device = *port_.device;
  const Settings& settings = context_.settings;
  const std::uint32_t shared_queues =
      (settings.lanes.rc ? 1 : 0) + (xrc_domain_.get() != nullptr ? 1 : 0);
  const std::uint32_t depth = UdQueuePair::send_depth + UdQueuePair::max_receive_depth +
                              shared_queues * ConnectedReceiver::max_depth(device, settings);
  const Result<> made =
      verbs::move_into(completions_, verbs::CompletionQueue::create(device, depth, &channel_));
  return made ? datagrams_.open(completions_.get()) : made;
}

Result<> Rail::listen() {
  if (listens()) return {};
  Result<> made;
  if (datagram_pool_.empty()) made = datagram_pool_.add_slab(first_datagram_buffers);
  if (made) made = reserve_number();
  if (!made) return made;
  // Enough for connections to work, should registering fail later. A shortage shows at the first.
  if (const LaneSet& lanes = context_.settings.lanes;
      frame_pool_.empty() && (lanes.rc || lanes.xrc))
    std::ignore = frame_pool_.add_slab(first_frame_buffers);
  completions_.arm_for_solicited();
  datagrams_.start(datagram_pool_);
  connected_ = std::make_unique<ConnectedLane>(
      RailResources{port_, context_.settings, completions_.get(), channel_, xrc_domain_,
                    frame_pool_, context_.events, context_.statistics});
  return {};
}

// The pools stay, since unacknowledged datagrams are sent again from their buffers.
void Rail::close_queues() {
  connected_.reset();
  datagrams_.close();
  completions_ = {};
  next_ = end_;
  poll_failed_ = false;
  if (health_ != Health::broken) return;
  health_ = Health::up;
  examine();
}

Arrival Rail::on_other(const ibv_wc& completion) {
  const RequestKind kind = kind_of(completion);
  if (kind >= RequestKind::rc_receive) return connected_->receiver().on_other(completion);
  if (kind == RequestKind::datagram_send) {
    datagrams_.on_send_completion(completion);
    return {};
  }
  const ByteView bytes =
      datagrams_.on_receive_completion(completion, end_ == polled_.data() + polled_.size());
  return bytes.data() != nullptr ? context_.ud.on_datagram(bytes, datagrams_) : Arrival{};
}

void Rail::read_mail() {
  std::unique_lock lock(mailbox_mutex_);
  has_mail_.store(false);
  const std::vector<verbs::AsyncEvent> events = std::exchange(mailbox_, {});
  lock.unlock();
  for (const verbs::AsyncEvent& event : events) on_async_event(event);
}

void Rail::tick(Time now) {
  if (has_mail_.load(std::memory_order_relaxed)) read_mail();
  if (!listens() || health_ >= Health::broken) return;
  if (poll_failed_) return set_health(Health::broken, "has a completion queue that fails");
  if (connected_->broken()) return set_health(Health::broken, "refuses work requests");
  if (datagrams_.failed() && now >= next_recovery_) recover_datagrams(now);
  connected_->poll_sends();
  if (next_ == end_ && end_ != polled_.data() + polled_.size()) connected_->destroy_drained(now);
}

void Rail::recover_datagrams(Time now) {
  next_recovery_ = now + recovery_interval;
  const Result<> recovered = datagrams_.recover();
  examine();
  if (health_ != Health::up) return;
  if (!recovered) return set_health(Health::broken, "has failed: " + recovered.error().message);
  fall_back("ud_recovered",
            fmt::format("a datagram queue pair on {} failed and was reset; lost packets are sent "
                        "again. If this recurs, check the link with `weft doctor`",
                        port_.name()));
}

void Rail::on_async_event(const verbs::AsyncEvent& event) {
  const auto report = [&](Health health) {
    set_health(health, fmt::format("reports \"{}\"", ibv_event_type_str(event.type)));
  };
  if (event.type == IBV_EVENT_DEVICE_FATAL) return report(Health::gone);
  if ((listens() && !connected_->on_async_event(event)) ||
      (event.type == IBV_EVENT_CQ_ERR && event.completion_queue == completions_.get())) {
    return report(Health::broken);
  }
  if (event.type == IBV_EVENT_QP_FATAL && event.qp_number == datagrams_.number()) {
    return datagrams_.mark_failed();
  }
  if (event.port == port_.number) examine();
}

void Rail::examine() {
  if (health_ == Health::gone) return;
  const Result<bool> active = port_.is_active();
  if (!active && active.error().status == Status::no_resources) return;
  if (!active) return set_health(Health::gone, "has failed: " + active.error().message);
  if (health_ == Health::broken) return;
  if (!*active) return set_health(Health::down, "is down");
  health_ = Health::up;
  if (const std::string change = port_.address_change(); !change.empty()) follow_address(change);
}

// A queue pair is tied to its pkey's index, but not to a LID or a GID. On RoCE, GIDs go and come
// with their interface, and the link-local one comes first.
void Rail::follow_address(const std::string& change) {
  verbs::PathOptions options = verbs::PathOptions::from(context_.settings);
  options.pkey = port_.pkey;
  const auto port = verbs::Port::open(port_.device->name(), port_.number, options);
  if (!port || port->pkey_index != port_.pkey_index ||
      verbs::ipv4_address(port->gid).has_value() != verbs::ipv4_address(port_.gid).has_value()) {
    return set_health(Health::down, "has lost its address: " + change);
  }
  port_ = *port;
  datagrams_.forget_paths();
  readdressed_ = has_moved_ = true;
  problem_ = "has another address: " + change;
}

void Rail::set_health(Health health, std::string problem) {
  if (health_ >= Health::broken && health <= health_) return;
  health_ = health;
  problem_ = std::move(problem);
  if (health == Health::broken) examine();
}

Time Rail::prepare_sleep(Time now) {
  if (!listens()) return never;
  if (!completions_.arm() || !connected_->arm()) {
    set_health(Health::broken, "gives no completion events");
  }
  if (health_ >= Health::broken || connected_->poll_sends()) return now;
  return datagrams_.failed() ? next_recovery_ : never;
}

}  // namespace weft::lane
