// Makes, grows and destroys the verbs objects of the rc and xrc lanes.
#include <algorithm>

#include "core/lane/connected_lane.hpp"

namespace weft::lane {

ConnectedLane::ConnectedLane(const Options& options, BufferPool& pool,
                             std::vector<SignalArrival>& signals, Statistics& statistics)
    : options_(options), pool_(pool), signals_(signals), statistics_(statistics) {}

std::uint32_t ConnectedLane::max_receive_depth(const verbs::Device& device,
                                               const Settings& settings) {
  // Two such queues and the ud lane share a completion queue.
  const ibv_device_attr& limits = device.attributes();
  const auto depth =
      std::min<std::uint32_t>(std::max(settings.srq_max, settings.srq_size), limits.max_cqe / 4);
  return device.supports_srq() ? std::min<std::uint32_t>(depth, limits.max_srq_wr) : depth;
}

Result<> ConnectedLane::prepare_own_receives() {
  const verbs::Device& device = *options_.port.device;
  const std::uint32_t budget = max_receive_depth(device, options_.settings);
  if (!rc_.receives) {
    rc_.receives = std::make_unique<ReceiveQueue>(
        pool_, ReceiveQueue::Options{.kind = RequestKind::rc_receive, .max_depth = budget});
    receives_.at(static_cast<std::size_t>(RequestKind::rc_receive)) = rc_.receives.get();
  }
  if (rc_.receives->prepare_share()) return {};
  if (rc_.receives->depth() < budget) return Failure(pool_.shortage());
  return fail(Status::no_resources,
              "{} has no shared receive queues, so each connection takes {} of the {} receive "
              "buffers that an endpoint may have; raise FI_WEFT_SRQ_MAX",
              device.name(), rc_.receives->share_size(), budget);
}

void ConnectedLane::start_receiving(SendQueue& queue) {
  if (!shares_receives()) rc_.receives->post_share(queue.queue_pair);
}

Result<> ConnectedLane::prepare_to_receive(Lane lane) {
  const bool is_xrc = lane == Lane::xrc;
  SharedQueue& shared = is_xrc ? xrc_ : rc_;
  const verbs::Device& device = *options_.port.device;
  if (!shared.receives) {
    const std::uint32_t depth = max_receive_depth(device, options_.settings);
    auto created = verbs::SharedReceiveQueue::create(
        device, {.depth = depth,
                 .xrc_domain = is_xrc ? options_.xrc_domain.get() : nullptr,
                 .completion_queue = is_xrc ? options_.receive_completions : nullptr});
    if (!created) return fail(created);
    shared.queue = std::move(*created);
    const RequestKind kind = is_xrc ? RequestKind::xrc_receive : RequestKind::rc_receive;
    shared.receives = std::make_unique<ReceiveQueue>(
        pool_, ReceiveQueue::Options{
                   .kind = kind, .shared_queue = shared.queue.get(), .max_depth = depth});
    receives_.at(static_cast<std::size_t>(kind)) = shared.receives.get();
  }
  if (shared.receives->depth() != 0) return {};
  if (!shared.receives->grow_to(options_.settings.srq_size)) return Failure(pool_.shortage());
  shared.queue.arm(std::max(shared.receives->depth() / 4, 1U));
  return {};
}

void ConnectedLane::grow(SharedQueue& shared) {
  if (!shared.receives->grow_to(2 * shared.receives->depth())) return;
  ++statistics_.srq_growths;
  shared.queue.arm(std::max(shared.receives->depth() / 4, 1U));
}

// A broken queue pair completes every request, signalled or not, so each queue counts with the
// unsignalled ones that it may hold.
Result<> ConnectedLane::prepare_to_send() {
  const verbs::Device& device = *options_.port.device;
  const auto needed_for = [](std::uint64_t queues) {
    return ration + queues * SendQueue::signal_interval;
  };
  if (send_completions_.get() == nullptr) {
    const auto depth = std::min<std::uint64_t>(needed_for(options_.settings.max_connections),
                                               std::min(device.attributes().max_cqe, 1 << 18));
    auto created = verbs::CompletionQueue::create(device, depth, &options_.channel);
    if (!created) return fail(created);
    send_completions_ = std::move(*created);
  }
  if (needed_for(queues_.size() + 1) <= send_completions_.depth()) return {};
  return fail(Status::no_resources, "a completion queue on {} serves at most {} connections",
              device.name(), queues_.size());
}

Result<SendQueue*> ConnectedLane::create_queue(Lane lane) {
  if (auto prepared = prepare_to_send(); !prepared) return fail(prepared);
  if (lane == Lane::rc) {
    const Result<> prepared = shares_receives() ? prepare_to_receive(lane) : prepare_own_receives();
    if (!prepared) return fail(prepared);
  }
  auto created = verbs::QueuePair::create(
      *options_.port.device,
      {.type = lane == Lane::rc ? verbs::QpType::rc : verbs::QpType::xrc_send,
       .send_completions = send_completions_.get(),
       .receive_completions = options_.receive_completions,
       .shared_receive_queue = rc_.queue.get(),
       .send_depth = SendQueue::depth,
       .receive_depth = shares_receives() ? 0 : rc_.receives->share_size(),
       .inline_size = max_inline});
  if (!created) return fail(created);
  SendQueue& queue = queues_.emplace_back();
  queue.queue_pair = std::move(*created);
  if (!shares_receives()) rc_.receives->lend_share(queue.queue_pair);
  queue.inline_limit = std::min<std::size_t>(queue.queue_pair.inline_limit(), max_inline);
  queue.last_request = queue_labels_.add(queue);
  return &queue;
}

void ConnectedLane::destroy(SendQueue& queue) {
  if (!shares_receives()) {
    rc_.receives->recall_share(queue.queue_pair);
  } else if (queue.flushed) {
    // It touches no more memory, so it may stay. An XRC sender has taken no receives.
    const bool is_drained =
        queue.has_reached_last_wqe || queue.queue_pair.get()->qp_type != IBV_QPT_RC;
    draining_.add(std::move(queue.queue_pair), is_drained, Clock::now());
  }
  queue.queue_pair = {};  // Only now has the HCA let go of the buffers.
  while (!queue.pending.empty()) {
    const SendQueue::Pending abandoned = queue.pending.pop();
    if (abandoned.buffer != nullptr) pool_.give(*abandoned.buffer);
    bytes_being_read_ -= abandoned.read_size;
  }
  rationed_ -= queue.signalled - queue.completed;
  queue_labels_.remove(queue.label());
  std::erase_if(events_.breakages, [&](const Breakage& event) { return event.queue == &queue; });
  queues_.remove_if([&](const SendQueue& other) { return &other == &queue; });
}

Result<verbs::QueuePair> ConnectedLane::open_target(std::optional<verbs::QpNumber> number) {
  if (auto prepared = prepare_to_receive(Lane::xrc); !prepared) return fail(prepared);
  const verbs::Device& device = *options_.port.device;
  ibv_xrcd* domain = options_.xrc_domain.get();
  if (number) return verbs::QueuePair::open(device, domain, *number);
  return verbs::QueuePair::create(device,
                                  {.type = verbs::QpType::xrc_receive, .xrc_domain = domain});
}

void ConnectedLane::aim(ConnectedLink& link, std::uint32_t remote_label,
                        std::uint32_t remote_xrc_queue) {
  link.segment = {.addr = reinterpret_cast<std::uintptr_t>(scratch_.data())};
  link.request = {.sg_list = &link.segment,
                  .num_sge = 1,
                  .opcode = IBV_WR_SEND_WITH_IMM,
                  .send_flags = IBV_SEND_INLINE};
  link.request.imm_data = remote_label & ~signal_mark;
  link.request.qp_type.xrc.remote_srqn = remote_xrc_queue;
}

bool ConnectedLane::on_async_event(const verbs::AsyncEvent& event) {
  switch (event.type) {
    case IBV_EVENT_SRQ_LIMIT_REACHED:
    case IBV_EVENT_SRQ_ERR:
      for (SharedQueue* shared : {&rc_, &xrc_}) {
        if (!shared->receives || shared->queue.get() != event.shared_receive_queue) continue;
        if (event.type == IBV_EVENT_SRQ_ERR) return false;
        grow(*shared);
      }
      return true;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      for (SendQueue& queue : queues_) {
        if (queue.queue_pair.number() != event.qp_number) continue;
        queue.flushed = true;
        report_broken(queue, fmt::format("{} reports \"{}\" on the connection to it; see the "
                                         "kernel log",
                                         options_.port.name(), ibv_event_type_str(event.type)));
      }
      return true;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      for (SendQueue& queue : queues_) {
        queue.has_reached_last_wqe |= queue.queue_pair.number() == event.qp_number;
      }
      draining_.on_last_wqe(event.qp_number, Clock::now());
      return true;
    case IBV_EVENT_CQ_ERR:
      return event.completion_queue != send_completions_.get();
    default:
      return true;
  }
}

bool ConnectedLane::broken() const {
  return poll_failed_ || (rc_.receives && rc_.receives->broken()) ||
         (xrc_.receives && xrc_.receives->broken());
}

}  // namespace weft::lane
