#include "core/lane/connected_lane.hpp"

#include <algorithm>

#include "core/base/bytes.hpp"

namespace weft::lane {
namespace {

/// A payload of a power of two then needs no extra frame for its headers.
constexpr std::size_t connected_frame_size = Buffer::capacity;
/// An idle connection keeps fewer buffers than this waiting for a signalled request.
constexpr std::uint32_t max_unsignalled_buffers = 4;

std::string describe_send_error(ibv_wc_status status, const verbs::Port& port) {
  if (!port.is_active().value_or(true)) {
    return fmt::format(
        "the connection to it broke while this node's port {} is down. Check its cable and switch; "
        "with FI_WEFT_LANES=shm,ud a job outlasts longer outages",
        port.name());
  }
  if (status == IBV_WC_RETRY_EXC_ERR) {
    return "it stopped acknowledging packets, so its process has ended or the path to it is down; "
           "look for its own error message, and run `weft doctor` on both nodes";
  }
  if (status == IBV_WC_WR_FLUSH_ERR) {
    return fmt::format("{} has put the connection to it in the error state; see the kernel log",
                       port.name());
  }
  return fmt::format("the connection to it broke ({}); look for its own error message",
                     ibv_wc_status_str(status));
}

}  // namespace

bool ConnectedLane::has_room(const SendQueue& queue) const {
  return !queue.broken && queue.posted() - queue.completed < SendQueue::depth &&
         rationed_ + SendQueue::signal_interval <= ration;
}

// The last free slot is never taken quietly, so a full queue always has a completion coming.
void ConnectedLane::update_quiet_room(SendQueue& queue) {
  const std::uint32_t free = SendQueue::depth - (queue.posted() - queue.completed);
  const std::uint32_t until_signal =
      SendQueue::signal_interval - (queue.posted() - queue.signalled);
  queue.quiet_room = queue.broken || free == 0 ? 0 : std::min(free, until_signal) - 1;
}

void ConnectedLane::post_general(ConnectedLink& link, ibv_send_wr request, bool wants_completion) {
  SendQueue& queue = *link.queue;
  link.request.wr_id = request.wr_id = queue.next_request();
  if (wants_completion || queue.quiet_room == 0) {
    request.send_flags |= IBV_SEND_SIGNALED;
    rationed_ += queue.posted() - std::exchange(queue.signalled, queue.posted());
  }
  update_quiet_room(queue);
  post(queue, request);
}

Frame ConnectedLane::reserve(ConnectedLink& link, std::size_t wanted) {
  if (!has_room(*link.queue)) return {};
  reserved_inline_ = wanted <= link.queue->inline_limit;
  if (reserved_inline_) return {scratch_.data(), wanted};
  if (staged_ == nullptr) staged_ = pool_.take();
  return staged_ == nullptr ? Frame{} : Frame{staged_->data, connected_frame_size};
}

void ConnectedLane::send_reserved(ConnectedLink& link, std::size_t size, std::uint32_t mark) {
  SendQueue& queue = *link.queue;
  ibv_send_wr request = link.request;
  request.imm_data |= mark;
  link.segment.length = size;
  if (reserved_inline_) return post_general(link, request, false);

  Buffer& buffer = *std::exchange(staged_, nullptr);
  ibv_sge segment{reinterpret_cast<std::uintptr_t>(buffer.data), link.segment.length,
                  buffer.local_key};
  request.sg_list = &segment;
  request.send_flags = 0;
  queue.pending.push({.position = queue.posted() + 1, .buffer = &buffer});
  post_general(link, request,
               pool_.running_low() || queue.posted() - queue.signalled >= max_unsignalled_buffers);
}

bool ConnectedLane::signal(ConnectedLink& link, Signal signal) {
  const Frame frame = reserve(link, sizeof signal);
  if (frame.empty()) return false;
  store(frame.data(), signal);
  send_reserved(link, sizeof signal, signal_mark);
  return true;
}

void ConnectedLane::probe(ConnectedLink& link) {
  link.queue->quiet_room = 0;
  signal(link, {Signal::Code::keepalive});
}

std::size_t ConnectedLane::read(ConnectedLink& link, const Read& read) {
  SendQueue& queue = *link.queue;
  if (!has_room(queue)) return 0;
  const std::uint64_t most = std::min(options_.port.max_message_size, 1U << 30);
  ibv_sge segment{reinterpret_cast<std::uintptr_t>(read.into),
                  static_cast<std::uint32_t>(std::min(read.size, most)), read.local_key};
  ibv_send_wr request{.sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
  request.wr.rdma = {read.from, read.remote_key};
  request.qp_type = link.request.qp_type;
  bytes_being_read_ += segment.length;
  queue.pending.push({.position = queue.posted() + 1,
                      .token = read.token,
                      .reader = &link,
                      .read_size = segment.length});
  ++link.reads;
  post_general(link, request, true);
  return segment.length;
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
  if (queue == nullptr || queue->broken) return;
  const std::uint32_t position = completion.wr_id >> 32;
  if (completion.status != IBV_WC_SUCCESS) {
    queue->flushed = true;
    report_broken(*queue, describe_send_error(completion.status, options_.port));
    return complete(*queue, position - 1);
  }
  complete(*queue, position);
}

void ConnectedLane::complete(SendQueue& queue, std::uint32_t position) {
  const std::uint32_t count = position - queue.completed;
  const std::uint32_t covered = queue.signalled - queue.completed;
  rationed_ -= std::min(count, covered);
  if (count > covered) queue.signalled = position;
  while (!queue.pending.empty() && queue.pending.front().position - queue.completed <= count) {
    const SendQueue::Pending done = queue.pending.pop();
    if (done.buffer != nullptr) {
      pool_.give(*done.buffer);
    } else {
      --done.reader->reads;
      bytes_being_read_ -= done.read_size;
      events_.finished_reads.push_back(done.token);
    }
  }
  queue.completed = position;
  update_quiet_room(queue);
}

void ConnectedLane::on_unusual_receive(const ibv_wc& completion, ReceiveQueue& queue) {
  if (!queue.takes_back(completion)) return;
  const std::byte* data = queue.consume(completion);
  if (completion.status != IBV_WC_SUCCESS) return;  // Its sender sees the error too.
  const bool is_signal = (completion.wc_flags & IBV_WC_WITH_IMM) != 0 &&
                         (completion.imm_data & signal_mark) != 0 &&
                         completion.byte_len == sizeof(Signal);
  ConnectedLink* link = is_signal ? links_.find(completion.imm_data & ~signal_mark) : nullptr;
  if (link == nullptr) {
    ++statistics_.dropped_stranger;
    return;
  }
  signals_.push_back({link, load<Signal>(data)});
}

void ConnectedLane::on_refusal(SendQueue& queue, int error) {
  report_broken(queue, options_.port.device->failure(error, "post a send").value().message);
}

void ConnectedLane::report_broken(SendQueue& queue, std::string reason) {
  if (std::exchange(queue.broken, true)) return;
  queue.quiet_room = 0;
  events_.breakages.push_back({&queue, std::move(reason)});
}

}  // namespace weft::lane
