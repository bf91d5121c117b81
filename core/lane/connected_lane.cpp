#include "core/lane/connected_lane.hpp"

#include <algorithm>

namespace weft::lane {
namespace {

/// How long a queue pair may take to flush its RDMA once it is in the error state.
constexpr Duration flush_patience = std::chrono::milliseconds(10);
constexpr std::uint32_t bounce_size = 4096;

std::string describe_send_error(ibv_wc_status status, const verbs::Port& port) {
  if (status == IBV_WC_RETRY_EXC_ERR) return "the other side stopped acknowledging packets";
  if (status == IBV_WC_WR_FLUSH_ERR) {
    return fmt::format("{} has put its queue pair in the error state", port.name());
  }
  return fmt::format("{} reports \"{}\"", port.name(), ibv_wc_status_str(status));
}

}  // namespace

ConnectedLane::~ConnectedLane() {
  if (staged_ != nullptr) staged_->release();
  if (flush_sink_ != nullptr) flush_sink_->release();
}

// A broken queue pair completes every request, signalled or not, so each queue counts with the
// unsignalled ones that it may hold.
Result<> ConnectedLane::prepare_to_send() {
  const verbs::Device& device = *resources_.port.device;
  const auto needed_for = [](std::uint64_t queues) {
    return ration + queues * SendQueue::signal_interval;
  };
  if (send_completions_.get() == nullptr) {
    const auto depth = std::min<std::uint64_t>(needed_for(resources_.settings.max_connections),
                                               std::min(device.attributes().max_cqe, 1 << 18));
    auto created = verbs::CompletionQueue::create(device, depth, &resources_.channel);
    if (!created) return fail(created);
    send_completions_ = std::move(*created);
  }
  if (needed_for(queues_.size() + 1) <= send_completions_.depth()) return {};
  return fail(Status::no_resources, "a completion queue on {} serves at most {} connections",
              device.name(), queues_.size());
}

Result<SendQueue*> ConnectedLane::create_queue(ConnectionKind kind) {
  if (auto prepared = prepare_to_send(); !prepared) return fail(prepared);
  verbs::QueuePairOptions options{
      .type = kind == ConnectionKind::xrc ? verbs::QpType::xrc_send : verbs::QpType::rc,
      .send_completions = send_completions_.get(),
      .receive_completions = send_completions_.get(),
      .send_depth = SendQueue::depth,
      .receive_depth = 1,
      .inline_size = kind == ConnectionKind::stripe ? 0 : std::uint32_t{ReplayLog::max_record}};
  if (kind == ConnectionKind::rc) {
    if (auto prepared = receiver_.prepare_for(options); !prepared) return fail(prepared);
  }
  auto created = verbs::QueuePair::create(*resources_.port.device, options);
  if (!created) return fail(created);
  SendQueue& queue = queues_.emplace_back();
  queue.kind = kind;
  queue.queue_pair = std::move(*created);
  if (kind == ConnectionKind::rc) receiver_.on_created(queue.queue_pair);
  queue.inline_limit =
      std::min<std::size_t>(queue.queue_pair.inline_limit(), ReplayLog::max_record);
  queue.last_request = queue_labels_.add(queue);
  return &queue;
}

// True if the queue pair is in the error state, and no read can still write.
bool ConnectedLane::stop(SendQueue& queue) {
  if (queue.flushed) return true;
  if (!queue.queue_pair.move_to(IBV_QPS_ERR)) return false;
  const Time deadline = Clock::now() + flush_patience;
  while (!queue.rdma.empty() && !queue.flushed && Clock::now() < deadline) poll_sends();
  return queue.rdma.empty() || queue.flushed;
}

void ConnectedLane::destroy(SendQueue& queue) {
  if (queue.kind == ConnectionKind::rc) {
    receiver_.before_destroying(queue.queue_pair);
    if (receiver_.shares_receives() && !queue.drained && stop(queue)) {
      draining_.add(std::move(queue.queue_pair), queue.has_reached_last_wqe, Clock::now());
    }
  }
  queue.queue_pair = {};
  while (!queue.rdma.empty()) finish_rdma(queue, false);
  std::erase(unflushed_, &queue);
  rationed_ -= queue.signalled - queue.completed;
  queue_labels_.remove(queue.label());
  std::erase_if(resources_.events.breakages,
                [&](const Events::Breakage& event) { return event.queue == &queue; });
  queues_.remove_if([&](const SendQueue& other) { return &other == &queue; });
}

void ConnectedLane::aim(ConnectedLink& link, std::uint32_t remote_label,
                        std::uint32_t remote_xrc_queue) {
  link.request = {.sg_list = &link.segment,
                  .num_sge = 1,
                  .opcode = IBV_WR_SEND_WITH_IMM,
                  .send_flags = IBV_SEND_INLINE};
  link.request.imm_data = remote_label & ~finish_marks;
  link.request.qp_type.xrc.remote_srqn = remote_xrc_queue;
}

bool ConnectedLane::make_room(const SendQueue& queue) {
  const auto has_room_for = [&](std::uint32_t count) {
    return queue.posted() - queue.completed + count <= SendQueue::depth &&
           rationed_ + SendQueue::signal_interval <= ration;
  };
  // Before the queue is quite full, so that the next run of unsignalled sends is a whole one.
  if (!has_room_for(2)) poll_sends();
  return !queue.broken && has_room_for(1);
}

// The last free slot is never taken unsignalled, so a full queue always has a completion coming.
void ConnectedLane::plan_run(SendQueue& queue) const {
  const std::uint32_t free = SendQueue::depth - (queue.posted() - queue.completed);
  const std::uint32_t until_signal =
      SendQueue::signal_interval - (queue.posted() - queue.signalled);
  queue.run_left = queue.broken || rationed_ > ration ? 0 : std::min(free, until_signal);
}

void ConnectedLane::end_run(ConnectedLink& link) {
  ibv_send_wr request = link.request;
  post_any(link, request, true);
  make_room(*link.queue);
}

void ConnectedLane::post_any(ConnectedLink& link, ibv_send_wr& request, bool wants_completion) {
  SendQueue& queue = *link.queue;
  link.request.wr_id = request.wr_id = queue.next_request();
  if (wants_completion || queue.run_left <= 1) {
    request.send_flags |= IBV_SEND_SIGNALED;
    rationed_ += queue.posted() - std::exchange(queue.signalled, queue.posted());
  }
  plan_run(queue);
  if (!is_chaining_) return post(link, request);
  chain_.add(request);
  if (chain_.is_full()) post(link, *chain_.take());
}

void ConnectedLane::end_chain(ConnectedLink& link) {
  is_chaining_ = false;
  if (ibv_send_wr* first = chain_.take()) post(link, *first);
}

Frame ConnectedLane::reserve(ConnectedLink& link, FrameRequest request) {
  if (!make_room(*link.queue)) return {};
  if (!link.log->has_room()) {
    link.log->add_chunk();
    link.wants_count |= link.log->has_full_chunk();
  }
  reserved_inline_ = request.size <= link.queue->inline_limit;
  if (reserved_inline_) return {link.log->next_record(), request.size};
  // It waits only for a count that it has asked for.
  if (link.log->buffers() >= std::max(link.window, link.uncounted_buffers + 1)) {
    has_stalled_ = true;
    return {};
  }
  if (staged_ == nullptr) staged_ = resources_.pool.take();
  if (staged_ == nullptr) return {};
  return {staged_->data, request.size <= max_frame_size ? max_frame_size : full_frame_size};
}

// Each answer costs a datagram, but an idle connection keeps the buffers that it never asked about.
bool ConnectedLane::should_ask_for_count(const ConnectedLink& link) const {
  const std::size_t most = std::clamp<std::size_t>(64 / queues_.size(), 4, 16);
  return link.uncounted_buffers >= std::min<std::size_t>(most, link.window / 2) ||
         resources_.pool.is_exhausted();
}

void ConnectedLane::commit(ConnectedLink& link, std::size_t size) {
  ibv_sge segment{reinterpret_cast<std::uintptr_t>(link.log->next_record()),
                  static_cast<std::uint32_t>(size)};
  ibv_send_wr request = link.request;
  request.sg_list = &segment;
  if (reserved_inline_) {
    link.log->append(size);
  } else {
    Buffer& buffer = *std::exchange(staged_, nullptr);
    buffer.size = size;
    link.log->append(buffer);
    segment = {reinterpret_cast<std::uintptr_t>(buffer.data), buffer.size, buffer.local_key};
    request.send_flags = 0;
    ++link.uncounted_buffers;
    link.wants_count |= should_ask_for_count(link);
  }
  if (std::exchange(link.wants_count, false)) {
    request.imm_data |= count_request_mark;
    link.uncounted_buffers = 0;
  }
  post_any(link, request, false);
}

bool ConnectedLane::post_empty(ConnectedLink& link, std::uint32_t marks) {
  if (!make_room(*link.queue)) return false;
  ibv_send_wr request = link.request;
  request.num_sge = 0;
  request.send_flags = 0;
  request.imm_data |= marks;
  post_any(link, request, true);
  return true;
}

bool ConnectedLane::plan_flush(ConnectedLink& link, const RdmaRequest& write) {
  if (flush_sink_ == nullptr) flush_sink_ = resources_.pool.take();
  if (flush_sink_ == nullptr) return false;
  SendQueue& queue = *link.queue;
  if (std::exchange(queue.flush_link, &link) == nullptr) unflushed_.push_back(&queue);
  queue.flush = {RdmaKind::flush,
                 {flush_sink_->data, 1},
                 flush_sink_->local_key,
                 write.remote,
                 write.remote_key};
  return true;
}

void ConnectedLane::flush_writes() {
  std::erase_if(unflushed_, [&](SendQueue* queue) {
    if (queue->rdma.awaits_flush() && start_rdma(*queue->flush_link, queue->flush) == 0)
      return false;
    queue->flush_link = nullptr;
    return true;
  });
}

std::size_t ConnectedLane::start_rdma(ConnectedLink& link, const RdmaRequest& rdma) {
  SendQueue& queue = *link.queue;
  if (!make_room(queue)) return 0;
  const bool is_write = writes(rdma.kind);
  const bool is_inline = is_write && !rdma.local_key && rdma.local.size() <= queue.inline_limit;
  RdmaQueue::Entry entry{.kind = rdma.kind, .token = rdma.token, .link = &link};
  entry.size = std::min<std::size_t>(
      rdma.local.size(),
      rdma.local_key ? std::min(resources_.port.max_message_size, 1U << 30) : bounce_size);
  ibv_sge segment{reinterpret_cast<std::uintptr_t>(rdma.local.data()), entry.size,
                  rdma.local_key.value_or(0)};
  if (!rdma.local_key && !is_inline) {
    entry.bounce = resources_.pool.take();
    if (entry.bounce == nullptr) return 0;
    segment.addr = reinterpret_cast<std::uintptr_t>(entry.bounce->data);
    segment.lkey = entry.bounce->local_key;
    if (is_write) {
      std::memcpy(entry.bounce->data, rdma.local.data(), entry.size);
    } else {
      entry.sink = rdma.local.data();
    }
  }
  if (rdma.kind == RdmaKind::flushed_write && !plan_flush(link, rdma)) {
    if (entry.bounce != nullptr) entry.bounce->release();
    return 0;
  }

  ibv_send_wr request;  // Not zeroed: the rest is unused, and it is two cache lines.
  request.next = nullptr;
  request.sg_list = &segment;
  request.num_sge = 1;
  request.opcode = is_write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
  request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
  request.wr.rdma = {rdma.remote, rdma.remote_key};
  request.qp_type = link.request.qp_type;
  rdma_bytes_ += entry.size;
  queue.rdma.push(entry, queue.posted() + 1);
  ++link.rdma_requests;
  link.rdma_writes += is_write ? 1 : 0;
  post_any(link, request, rdma.kind != RdmaKind::flushed_write);
  return entry.size;
}

bool ConnectedLane::poll_sends() {
  if (send_completions_.get() == nullptr) return false;
  std::array<ibv_wc, 16> completions;
  const int count = ibv_poll_cq(send_completions_.get(), completions.size(), completions.data());
  poll_failed_ |= count < 0;
  for (int i = 0; i < count; ++i) on_send_completion(completions[i]);
  return count > 0;
}

void ConnectedLane::on_send_completion(const ibv_wc& completion) {
  SendQueue* queue = queue_labels_.find(static_cast<std::uint32_t>(completion.wr_id));
  if (queue == nullptr || queue->flushed) return;
  const std::uint32_t position = completion.wr_id >> 32;
  if (completion.status == IBV_WC_SUCCESS) return complete(*queue, position);
  queue->flushed = true;
  report_broken(*queue, describe_send_error(completion.status, resources_.port),
                completion.status == IBV_WC_RETRY_EXC_ERR);
}

void ConnectedLane::complete(SendQueue& queue, std::uint32_t position) {
  rationed_ -= position - queue.completed;
  while (queue.rdma.front_has_ended(position)) finish_rdma(queue, true);
  queue.completed = position;
  plan_run(queue);
}

void ConnectedLane::finish_rdma(SendQueue& queue, bool succeeded) {
  const RdmaQueue::Entry entry = queue.rdma.pop();
  --entry.link->rdma_requests;
  entry.link->rdma_writes -= writes(entry.kind) ? 1 : 0;
  rdma_bytes_ -= entry.size;
  if (entry.bounce != nullptr) {
    if (entry.sink != nullptr && succeeded) copy_bytes(entry.sink, entry.bounce->data, entry.size);
    entry.bounce->release();
  }
  if (entry.kind == RdmaKind::flush) return;
  Events& events = resources_.events;
  (entry.kind == RdmaKind::fetch ? events.fetches : events.accesses)
      .push_back({entry.token, succeeded});
}

void ConnectedLane::on_refusal(SendQueue& queue, int error) {
  report_broken(queue, resources_.port.device->failure(error, "post a send").value().message);
}

void ConnectedLane::report_broken(SendQueue& queue, std::string reason, bool timed_out) {
  if (std::exchange(queue.broken, true)) return;
  queue.run_left = 0;
  resources_.events.breakages.push_back({&queue, std::move(reason), timed_out});
}

bool ConnectedLane::on_async_event(const verbs::AsyncEvent& event) {
  switch (event.type) {
    case IBV_EVENT_SRQ_LIMIT_REACHED:
    case IBV_EVENT_SRQ_ERR:
      return receiver_.on_async_event(event);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      for (SendQueue& queue : queues_) {
        if (queue.queue_pair.number() != event.qp_number) continue;
        queue.flushed = true;
        report_broken(queue, fmt::format("{} reports \"{}\"", resources_.port.name(),
                                         ibv_event_type_str(event.type)));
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

}  // namespace weft::lane
