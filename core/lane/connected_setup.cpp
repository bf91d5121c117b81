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
  return std::min<std::uint32_t>(std::max(settings.srq_max, settings.srq_size),
                                 std::min(limits.max_srq_wr, limits.max_cqe / 4));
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
    if (auto prepared = prepare_to_receive(lane); !prepared) return fail(prepared);
  }
  auto created = verbs::QueuePair::create(
      *options_.port.device,
      {.type = lane == Lane::rc ? verbs::QpType::rc : verbs::QpType::xrc_send,
       .send_completions = send_completions_.get(),
       .receive_completions = options_.receive_completions,
       .shared_receive_queue = rc_.queue.get(),
       .send_depth = SendQueue::depth,
       .inline_size = max_inline});
  if (!created) return fail(created);
  SendQueue& queue = queues_.emplace_back();
  queue.queue_pair = std::move(*created);
  queue.inline_limit = std::min<std::size_t>(queue.queue_pair.inline_limit(), max_inline);
  queue.last_request = queue_labels_.add(queue);
  return &queue;
}

// Destroying a queue pair wipes its completions, and with them the shared queue's buffers that
// they name. A broken one, which touches no more memory, may have many, so it stays for a while.
void ConnectedLane::destroy(SendQueue& queue) {
  if (queue.flushed) {
    flushing_.push_back(std::move(queue.queue_pair));
    flushed_by_ = Clock::now() + std::chrono::milliseconds(10);
  }
  queue.queue_pair = {};  // Only now has the HCA let go of the buffers.
  while (!queue.pending.empty()) {
    if (Buffer* buffer = queue.pending.pop().buffer) pool_.give(*buffer);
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
