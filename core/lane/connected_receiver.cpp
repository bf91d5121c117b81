#include "core/lane/connected_receiver.hpp"

#include <algorithm>

namespace weft::lane {

std::uint32_t ConnectedReceiver::max_depth(const verbs::Device& device, const Settings& settings) {
  // Two such queues and the ud lane share a completion queue.
  const ibv_device_attr& limits = device.attributes();
  const auto depth =
      std::min<std::uint32_t>(std::max(settings.srq_max, settings.srq_size), limits.max_cqe / 4);
  return device.supports_srq() ? std::min<std::uint32_t>(depth, limits.max_srq_wr) : depth;
}

Result<> ConnectedReceiver::prepare_own_receives() {
  const verbs::Device& device = *resources_.port.device;
  const std::uint32_t budget = max_depth(device, resources_.settings);
  if (!rc_.receives) {
    rc_.receives = std::make_unique<ReceiveQueue>(
        resources_.pool,
        ReceiveQueue::Options{.kind = RequestKind::rc_receive, .max_depth = budget});
    receives_.at(static_cast<std::size_t>(RequestKind::rc_receive)) = rc_.receives.get();
  }
  if (rc_.receives->prepare_share()) return {};
  if (rc_.receives->depth() < budget) return Failure(resources_.pool.shortage());
  return fail(Status::no_resources,
              "{} has no shared receive queues, so each connection takes {} of the {} receive "
              "buffers that an endpoint may have; raise FI_WEFT_SRQ_MAX",
              device.name(), rc_.receives->share_size(), budget);
}

Result<> ConnectedReceiver::prepare_shared(RequestKind kind) {
  const bool is_xrc = kind == RequestKind::xrc_receive;
  SharedQueue& shared = is_xrc ? xrc_ : rc_;
  const verbs::Device& device = *resources_.port.device;
  if (!shared.receives) {
    const std::uint32_t depth = max_depth(device, resources_.settings);
    auto created = verbs::SharedReceiveQueue::create(
        device, {.depth = depth,
                 .xrc_domain = is_xrc ? resources_.xrc_domain.get() : nullptr,
                 .completion_queue = is_xrc ? resources_.receive_completions : nullptr});
    if (!created) return fail(created);
    shared.queue = std::move(*created);
    shared.receives = std::make_unique<ReceiveQueue>(
        resources_.pool, ReceiveQueue::Options{
                             .kind = kind, .shared_queue = shared.queue.get(), .max_depth = depth});
    receives_.at(static_cast<std::size_t>(kind)) = shared.receives.get();
  }
  if (const std::uint32_t depth = shared.receives->depth(); depth != 0) {
    if (depth < links_.count() * Credits::least_window) grow(shared, depth + depth / 2);
    return {};
  }
  if (!shared.receives->grow_to(resources_.settings.srq_size)) {
    return Failure(resources_.pool.shortage());
  }
  shared.queue.arm(std::max(shared.receives->depth() / 4, 1U));
  return {};
}

void ConnectedReceiver::grow(SharedQueue& shared, std::uint32_t depth) {
  if (!shared.receives->grow_to(depth)) return;
  ++resources_.statistics.srq_growths;
  shared.queue.arm(std::max(shared.receives->depth() / 4, 1U));
}

Result<> ConnectedReceiver::prepare_for(verbs::QueuePairOptions& options) {
  Result<> prepared =
      shares_receives() ? prepare_shared(RequestKind::rc_receive) : prepare_own_receives();
  if (!prepared) return prepared;
  options.receive_completions = resources_.receive_completions;
  options.shared_receive_queue = rc_.queue.get();
  options.receive_depth = shares_receives() ? 0 : rc_.receives->share_size();
  return {};
}

void ConnectedReceiver::on_created(const verbs::QueuePair& queue_pair) {
  if (!shares_receives()) rc_.receives->lend_share(queue_pair);
}

void ConnectedReceiver::on_started(const verbs::QueuePair& queue_pair) {
  if (!shares_receives()) rc_.receives->post_share(queue_pair);
}

void ConnectedReceiver::before_destroying(const verbs::QueuePair& queue_pair) {
  if (!shares_receives()) rc_.receives->recall_share(queue_pair);
}

Result<verbs::QueuePair> ConnectedReceiver::open_target(std::optional<verbs::QpNumber> number) {
  const verbs::Device& device = *resources_.port.device;
  ibv_xrcd* domain = resources_.xrc_domain.get();
  if (domain == nullptr) return fail(Status::unsupported, "{} has no XRC domain", device.name());
  if (auto prepared = prepare_shared(RequestKind::xrc_receive); !prepared) return fail(prepared);
  if (number) return verbs::QueuePair::open(device, domain, *number);
  return verbs::QueuePair::create(device,
                                  {.type = verbs::QpType::xrc_receive, .xrc_domain = domain});
}

void ConnectedReceiver::on_count_request(ConnectedLink& link, const ReceiveQueue& queue) {
  if (shares_receives()) {
    credits_.on_request(link.account, queue.depth());
  } else {
    link.account.window = Credits::for_long_frames(queue.share_size());
  }
  resources_.events.signals.push_back({link.owner, {Signal::Code::count_request}});
}

// A frame without a link is from a connection that has ended. Its sender will send it again.
Arrival ConnectedReceiver::on_other(const ibv_wc& completion) {
  ReceiveQueue& queue = queue_of(completion);
  if (!queue.takes_back(completion)) return {};
  const std::uint32_t marks = completion.imm_data & finish_marks;
  ConnectedLink* link = has_label(completion) ? links_.find(completion.imm_data ^ marks) : nullptr;
  if (link != nullptr && marks == count_request_mark) {
    on_count_request(*link, queue);
    return {link, take_frame(*link, completion)};
  }
  queue.consume(completion);
  if (link != nullptr && marks == finish_marks) {
    resources_.events.signals.push_back({link->owner, {Signal::Code::finish, link->serial}});
  }
  return {};
}

bool ConnectedReceiver::on_async_event(const verbs::AsyncEvent& event) {
  for (SharedQueue* shared : {&rc_, &xrc_}) {
    if (shared->queue.get() == nullptr || shared->queue.get() != event.shared_receive_queue) {
      continue;
    }
    if (event.type == IBV_EVENT_SRQ_ERR) return false;
    grow(*shared, 2 * shared->receives->depth());
  }
  return true;
}

bool ConnectedReceiver::broken() const {
  return (rc_.receives && rc_.receives->broken()) || (xrc_.receives && xrc_.receives->broken());
}

}  // namespace weft::lane
