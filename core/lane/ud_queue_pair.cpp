#include "core/lane/ud_queue_pair.hpp"

namespace weft::lane {
namespace {

constexpr verbs::QKey lane_qkey{0x57454654};  // "WEFT"
constexpr std::uint32_t first_receive_depth = 48;
constexpr std::uint32_t datagram_inline_wish = 188;  // With its address, a 256-byte request.
constexpr std::uint64_t datagram_signal_interval = 16;
/// Puts the payload, which follows the route header, at the start of a cache line.
constexpr std::uint32_t receive_offset = 64 - verbs::grh_size;
constexpr Duration path_retry = std::chrono::milliseconds(100);

}  // namespace

Result<> UdQueuePair::open(ibv_cq* completions) {
  auto created = verbs::QueuePair::create(*port_.device, {.type = verbs::QpType::ud,
                                                          .send_completions = completions,
                                                          .receive_completions = completions,
                                                          .send_depth = send_depth,
                                                          .receive_depth = max_receive_depth,
                                                          .inline_size = datagram_inline_wish});
  if (!created) return fail(created);
  if (auto activated = created->activate(port_, lane_qkey); !activated) return activated;
  queue_pair_ = std::move(*created);
  return {};
}

void UdQueuePair::start(BufferPool& pool) {
  pool_ = &pool;
  receives_ = std::make_unique<ReceiveQueue>(
      pool, ReceiveQueue::Options{.kind = RequestKind::datagram_receive,
                                  .queue_pair = queue_pair_.get(),
                                  .offset = receive_offset,
                                  .max_depth = max_receive_depth});
  receives_->grow_to(first_receive_depth);
  retiring_.reserve(send_depth);
  failed_ = queue_pair_.state() != IBV_QPS_RTS;
}

void UdQueuePair::grow_for_peers() {
  const std::size_t wanted =
      std::min<std::size_t>(std::exchange(wanted_depth_, 0), max_receive_depth);
  if (wanted > receives_->depth()) receives_->grow_to(wanted + wanted / 4);
}

void UdQueuePair::close() {
  failed_ = true;
  queue_pair_ = {};
  receives_.reset();
  complete_up_to(posted_);
  forget_paths();
  old_paths_.clear();
}

void UdQueuePair::forget_paths() {
  old_paths_.push_back(std::exchange(paths_, {}));
  ++epoch_;
}

std::string UdQueuePair::path_problem(const Destination& to) const {
  const auto found = paths_.find({to.gid, to.lid});
  return found == paths_.end() ? "" : found->second.problem;
}

// On RoCE, looking for a neighbour that is absent blocks for a second. Such attempts are spaced,
// so that they leave most of the time to other peers.
bool UdQueuePair::resolve(Destination& to) {
  KnownPath& path = paths_[{to.gid, to.lid}];
  if (path.handle.get() == nullptr) {
    const Time start = Clock::now();
    if (start < path.next_attempt) return false;
    const Result<> made = verbs::move_into(
        path.handle, verbs::AddressHandle::create(*port_.device, port_.path_to(to.gid, to.lid)));
    path.problem = made ? "" : made.error().message;
    const Time end = Clock::now();
    path.next_attempt = end + std::max(path_retry, 2 * (end - start));
    if (!made) return false;
  }
  to.handle = path.handle.get();
  to.epoch = epoch_;
  return true;
}

Buffer* UdQueuePair::stage() {
  if (staged_ == nullptr) staged_ = pool_->take();
  return has_room() ? staged_ : nullptr;
}

Buffer& UdQueuePair::take_staged() {
  staged_->sender = this;
  staged_->last_send = 0;
  return *std::exchange(staged_, nullptr);
}

// True if the HCA will read the segment later.
bool UdQueuePair::post(Destination& to, ibv_sge segment, unsigned flags) {
  if (failed_ || (to.epoch != epoch_ && !resolve(to))) return false;
  const bool is_inline = segment.length <= queue_pair_.inline_limit();
  const bool signalled = ++posted_ % datagram_signal_interval == 0 || pool_->running_low();
  ibv_send_wr request;  // Not zeroed: the rest is unused, and it is two cache lines.
  request.wr_id = posted_ << 8 | static_cast<std::uint8_t>(RequestKind::datagram_send);
  request.next = nullptr;
  request.sg_list = &segment;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags =
      flags | (is_inline ? IBV_SEND_INLINE : 0) | (signalled ? IBV_SEND_SIGNALED : 0);
  request.wr.ud = {to.handle, to.queue_pair, verbs::raw(lane_qkey)};
  ibv_send_wr* refused = nullptr;
  failed_ = ibv_post_send(queue_pair_.get(), &request, &refused) != 0;
  return !is_inline;
}

void UdQueuePair::send(Destination& to, Buffer& buffer, unsigned flags) {
  // One that was written for another rail is not registered here.
  if (buffer.sender != this) return void(send_copy(to, buffer.bytes(), flags));
  if (post(to, {reinterpret_cast<std::uintptr_t>(buffer.data), buffer.size, buffer.local_key},
           flags)) {
    buffer.last_send = posted_;
  }
}

bool UdQueuePair::send_copy(Destination& to, ByteView bytes, unsigned flags) {
  if (!has_room() || failed_) return false;
  const auto size = static_cast<std::uint32_t>(bytes.size());
  if (size <= queue_pair_.inline_limit()) {
    post(to, {reinterpret_cast<std::uintptr_t>(bytes.data()), size, 0}, flags);
    return true;
  }
  Buffer* buffer = pool_->take();
  if (buffer == nullptr) buffer = pool_->take_reserved();
  if (buffer == nullptr) return false;
  copy_bytes(buffer->data, bytes.data(), size);
  buffer->size = size;
  buffer->sender = this;
  buffer->last_send = 0;
  send(to, *buffer, flags);
  retire(*buffer);
  return true;
}

void UdQueuePair::complete_up_to(std::uint64_t position) {
  completed_ = position;
  while (!retiring_.empty() && retiring_.front()->last_send <= completed_) {
    retiring_.pop()->release();
  }
}

void UdQueuePair::on_send_completion(const ibv_wc& completion) {
  const std::uint64_t position = completion.wr_id >> 8;
  if (position <= completed_) return;  // From before a recovery.
  failed_ |= completion.status != IBV_WC_SUCCESS;
  complete_up_to(position);
}

ByteView UdQueuePair::on_receive_completion(const ibv_wc& completion, bool busy) {
  if (!receives_->is_current(completion)) return {};
  if (completion.status != IBV_WC_SUCCESS) {
    failed_ = true;
    return {};
  }
  if (wanted_depth_ != 0) grow_for_peers();
  // No event tells that a UD queue ran dry, so a long burst is taken as the warning.
  burst_ = busy ? burst_ + 1 : 0;
  if (burst_ >= receives_->depth() / 2) {
    receives_->grow_to(2 * receives_->depth());
    burst_ = 0;
  }
  const std::byte* data = receives_->consume(completion);
  if (completion.byte_len < verbs::grh_size) return {};
  return {data + verbs::grh_size, completion.byte_len - verbs::grh_size};
}

Result<> UdQueuePair::recover() {
  failed_ = true;
  if (auto recovered = queue_pair_.recover(port_, lane_qkey); !recovered) return recovered;
  failed_ = false;
  complete_up_to(posted_);
  receives_->restart();
  return {};
}

}  // namespace weft::lane
