#include "core/lane/hca.hpp"

#include <bit>

#include "core/base/log.hpp"

namespace weft::lane {
namespace {

/// A link that is down fails the queue pair again with every send.
constexpr Duration recovery_interval = std::chrono::milliseconds(20);

void describe_port(const verbs::Port& port, EndpointAddress& address) {
  address.mtu_log2 = std::countr_zero(verbs::mtu_bytes(port.mtu));
  address.lid = port.lid;
  address.pkey = port.pkey;
  address.gid = port.gid.bytes;
  if (port.link_layer == verbs::LinkLayer::ethernet) {
    address.flags |= EndpointAddress::over_ethernet;
  }
}

}  // namespace

Hca::Hca(verbs::Port port, std::function<void()> on_event)
    : port_(std::move(port)),
      cache_(verbs::RegistrationCache::of(port_.device)),
      on_event_(std::move(on_event)) {}

Result<std::unique_ptr<Hca>> Hca::open(Options options) {
  if (options.port.mtu < IBV_MTU_512) {
    return fail(Status::unsupported, "the MTU of {} is 256 bytes; raise it to 512 or more",
                options.port.name());
  }
  std::unique_ptr<Hca> hca(new Hca(std::move(options.port), std::move(options.on_event)));
  if (auto opened = hca->open_xrc_domain(options); !opened) return fail(opened);
  if (auto created = hca->create_lanes(options); !created) return fail(created);
  auto subscription = hca->port_.device->subscribe([self = hca.get()](const auto& event) {
    std::unique_lock lock(self->mailbox_mutex_);
    self->mailbox_.push_back(event);
    self->has_mail_.store(true);
    lock.unlock();
    self->on_event_();
  });
  if (!subscription) return fail(subscription);
  hca->subscription_ = std::move(*subscription);

  EndpointAddress& self = options.self;
  describe_port(hca->port_, self);
  self.queue_pair = verbs::raw(hca->ud_->queue_pair().number());
  self.xrc_domain = hca->xrc_domain_.id();
  if (options.settings.lanes.ud) self.flags |= EndpointAddress::bit(Lane::ud);
  if (options.settings.lanes.rc) self.flags |= EndpointAddress::bit(Lane::rc);
  if (self.xrc_domain != 0) self.flags |= EndpointAddress::bit(Lane::xrc);
  return hca;
}

Result<> Hca::open_xrc_domain(const Options& options) {
  const LaneSet& lanes = options.settings.lanes;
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

Result<> Hca::create_lanes(const Options& options) {
  const verbs::Device& device = *port_.device;
  const std::uint32_t shared_queues =
      (options.settings.lanes.rc ? 1 : 0) + (xrc_domain_.get() != nullptr ? 1 : 0);
  const std::uint32_t depth =
      UdQueuePair::send_depth + UdQueuePair::max_receive_depth +
      shared_queues * ConnectedLane::max_receive_depth(device, options.settings);
  Result<> made = verbs::move_into(pool_, BufferPool::create(device, *cache_));
  if (made) made = verbs::move_into(channel_, verbs::CompletionChannel::create(device));
  if (made) {
    made = verbs::move_into(completions_, verbs::CompletionQueue::create(device, depth, &channel_));
  }
  if (!made) return made;
  ud_ = std::make_unique<UdLane>(port_, *pool_, options.self, signals_, options.statistics);
  connected_ = std::make_unique<ConnectedLane>(
      ConnectedLane::Options{port_, options.settings, completions_.get(), channel_, xrc_domain_},
      *pool_, signals_, options.statistics);
  return ud_->queue_pair().open(completions_.get());
}

void Hca::dispatch(Batch& batch) {
  for (const ibv_wc& completion : std::span(std::exchange(next_, end_), end_)) {
    const RequestKind kind = kind_of(completion);
    if (kind >= RequestKind::rc_receive) {
      connected_->on_receive(completion, batch);
      continue;
    }
    had_datagrams_ = true;
    if (kind == RequestKind::datagram_send) {
      ud_->queue_pair().on_send_completion(completion);
    } else if (const ByteView bytes = ud_->queue_pair().on_receive_completion(completion);
               bytes.data() != nullptr) {
      ud_->on_datagram(bytes, batch);
    }
  }
  poll_was_full_ = end_ == polled_.data() + polled_.size();
  if (ud_->has_held()) {
    ud_->deliver_held(batch);
    had_datagrams_ = true;
  }
}

void Hca::tick(Time now) {
  if (has_mail_.load(std::memory_order_relaxed)) {
    std::unique_lock lock(mailbox_mutex_);
    has_mail_.store(false);
    const std::vector<verbs::AsyncEvent> events = std::exchange(mailbox_, {});
    lock.unlock();
    for (const verbs::AsyncEvent& event : events) on_async_event(event);
  }
  if (!fatal_error_.empty()) return;
  if (poll_failed_) return give_up("its completion queue cannot be polled");
  if (connected_->broken()) return give_up("it refuses work requests");
  if (ud_->queue_pair().failed() && now >= next_recovery_) recover_datagrams(now);
  connected_->poll_sends();  // An unsignalled request completes only if it fails.
  if (!poll_was_full_) connected_->destroy_flushed(now);
  ud_->tick(now);
}

void Hca::recover_datagrams(Time now) {
  next_recovery_ = now + recovery_interval;
  const Result<> recovered = ud_->queue_pair().recover();
  if (!recovered) {
    examine();
    if (!fatal_error_.empty()) return;
    return warn_once("ud_recovery", recovered.error().message + "; trying again");
  }
  fall_back("ud_recovered",
            fmt::format("a datagram queue pair on {} failed and was reset; lost packets are sent "
                        "again. If this recurs, check the link with `weft doctor`",
                        port_.name()));
}

void Hca::on_async_event(const verbs::AsyncEvent& event) {
  if (!connected_->on_async_event(event) || event.type == IBV_EVENT_DEVICE_FATAL ||
      (event.type == IBV_EVENT_CQ_ERR && event.completion_queue == completions_.get())) {
    return give_up(fmt::format("it reports \"{}\"", ibv_event_type_str(event.type)));
  }
  if (event.qp_number == ud_->queue_pair().number() && event.type == IBV_EVENT_QP_FATAL) {
    return ud_->queue_pair().mark_failed();
  }
  if (event.port != port_.number) return;
  if (event.type == IBV_EVENT_PORT_ERR) {
    warn_once("port_down", fmt::format("port {} is down; waiting for it to come back. Check its "
                                       "cable and switch",
                                       port_.name()));
  } else if (event.type == IBV_EVENT_PORT_ACTIVE) {
    log(LogLevel::info, "port {} is up", port_.name());
  }
  // An old LID never comes back. A pkey may, and on RoCE a GID goes and comes with its interface,
  // so those are blamed only when a peer falls silent.
  const bool has_lid = port_.link_layer == verbs::LinkLayer::infiniband;
  if (has_lid && (event.type == IBV_EVENT_LID_CHANGE || event.type == IBV_EVENT_PORT_ACTIVE)) {
    examine();
  }
}

void Hca::examine() {
  const Result<bool> active = port_.is_active();
  if (!active && active.error().status != Status::no_resources) give_up(active.error().message);
  if (const std::string change = port_.address_change(); !change.empty()) give_up(change);
}

void Hca::give_up(std::string_view cause) {
  if (!fatal_error_.empty()) return;
  fatal_error_ =
      fmt::format("this node's port {} has failed: {}. See the kernel log, and run `weft doctor`",
                  port_.name(), cause);
}

Time Hca::prepare_sleep(Time now) {
  if (!fatal_error_.empty()) return never;
  if (!completions_.arm() || !connected_->arm()) give_up("it gives no completion events");
  if (connected_->poll_sends() || !fatal_error_.empty()) return now;
  const Time deadline = ud_->deadline(now);
  return ud_->queue_pair().failed() ? std::min(deadline, next_recovery_) : deadline;
}

}  // namespace weft::lane
