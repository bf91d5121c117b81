#include "core/lane/ud_queue_pair.hpp"

namespace weft::lane {
namespace {

constexpr verbs::QKey lane_qkey{0x57454654};  // "WEFT"
constexpr std::uint32_t first_receive_depth = 48;
constexpr std::uint32_t datagram_inline_wish = 188;  // With its address, a 256-byte request.
constexpr std::uint64_t datagram_signal_interval = 16;
/// Puts the payload, which follows the route header, at the start of a cache line.
constexpr std::uint32_t receive_offset = 64 - verbs::grh_size;

}  // namespace

Result<> UdQueuePair::open(ibv_cq* completions) {
  auto created = verbs::QueuePair::create(*port_.device, {.type = verbs::QpType::ud,
                                                          .send_completions = completions,
                                                          .receive_completions = completions,
                                                          .send_depth = send_depth,
                                                          .receive_depth = max_receive_depth,
                                                          .inline_size = datagram_inline_wish});
  if (!created) return fail(created);
  queue_pair_ = std::move(*created);
  if (auto activated = queue_pair_.activate(port_, lane_qkey); !activated) return activated;
  receives_ = std::make_unique<ReceiveQueue>(
      pool_, ReceiveQueue::Options{.kind = RequestKind::datagram_receive,
                                   .queue_pair = queue_pair_.get(),
                                   .offset = receive_offset,
                                   .max_depth = max_receive_depth});
  receives_->grow_to(first_receive_depth);
  retiring_.reserve(send_depth);
  return {};
}

// True if the HCA will read the segment later.
bool UdQueuePair::post(const Destination& to, ibv_sge segment) {
  if (failed_ || to.path == nullptr) return false;
  const bool is_inline = segment.length <= queue_pair_.inline_limit();
  const bool signalled = ++posted_ % datagram_signal_interval == 0 || pool_.running_low();
  ibv_send_wr request;  // Not zeroed: the rest is unused, and it is two cache lines.
  request.wr_id = posted_ << 8 | static_cast<std::uint8_t>(RequestKind::datagram_send);
  request.next = nullptr;
  request.sg_list = &segment;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = (is_inline ? IBV_SEND_INLINE : 0) | (signalled ? IBV_SEND_SIGNALED : 0);
  request.wr.ud = {to.path, to.queue_pair, verbs::raw(lane_qkey)};
  ibv_send_wr* refused = nullptr;
  failed_ = ibv_post_send(queue_pair_.get(), &request, &refused) != 0;
  return !is_inline;
}

void UdQueuePair::send(const Destination& to, Buffer& buffer) {
  if (post(to, {reinterpret_cast<std::uintptr_t>(buffer.data), buffer.size, buffer.local_key})) {
    buffer.last_send = posted_;
  }
}

bool UdQueuePair::send_copy(const Destination& to, ByteView bytes) {
  if (!has_room()) return false;
  const auto size = static_cast<std::uint32_t>(bytes.size());
  if (size <= queue_pair_.inline_limit()) {
    post(to, {reinterpret_cast<std::uintptr_t>(bytes.data()), size, 0});
    return true;
  }
  Buffer* buffer = pool_.take_reserved();
  if (buffer == nullptr) return false;
  copy_bytes(buffer->data, bytes.data(), size);
  buffer->size = size;
  buffer->last_send = 0;
  send(to, *buffer);
  retire(*buffer);
  return true;
}

void UdQueuePair::release_retired() {
  while (!retiring_.empty() && retiring_.front()->last_send <= completed_) {
    pool_.give(*retiring_.pop());
  }
}

void UdQueuePair::on_send_completion(const ibv_wc& completion) {
  const std::uint64_t position = completion.wr_id >> 8;
  if (position <= completed_) return;  // From before a recovery.
  failed_ |= completion.status != IBV_WC_SUCCESS;
  completed_ = position;
  release_retired();
}

ByteView UdQueuePair::on_receive_completion(const ibv_wc& completion) {
  if (!receives_->is_current(completion)) return {};
  if (completion.status != IBV_WC_SUCCESS) {
    failed_ = true;
    return {};
  }
  ++burst_;
  receives_->consume(completion);
  return peek(completion);
}

// No event tells that a UD queue ran dry, so a long burst is taken as the warning.
void UdQueuePair::replenish(bool busy) {
  receives_->replenish();
  if (burst_ >= receives_->depth() / 2) {
    receives_->grow_to(2 * receives_->depth());
    burst_ = 0;
  }
  if (!busy) burst_ = 0;
}

Result<> UdQueuePair::recover() {
  failed_ = true;
  if (auto recovered = queue_pair_.recover(port_, lane_qkey); !recovered) return recovered;
  failed_ = false;
  completed_ = posted_;
  release_retired();
  receives_->restart();
  return {};
}

}  // namespace weft::lane
