#include "core/lane/receive_queue.hpp"

#include <algorithm>

namespace weft::lane {

ReceiveQueue::ReceiveQueue(BufferPool& pool, const Options& options)
    : label_(static_cast<std::uint32_t>(options.kind)), pool_(pool), options_(options) {}

bool ReceiveQueue::grow_to(std::uint32_t depth) {
  post_used();  // The chain points into the slots, which are about to move.
  const std::uint32_t before = slots_.size();
  while (slots_.size() < std::min(depth, options_.max_depth)) {
    const Buffer* buffer = pool_.take_for_good();
    if (buffer == nullptr) break;
    slots_.push_back(
        {.segment = {.addr = reinterpret_cast<std::uintptr_t>(buffer->data + options_.offset),
                     .length = static_cast<std::uint32_t>(Buffer::capacity - options_.offset),
                     .lkey = buffer->local_key}});
  }
  for (Slot& slot : slots_) slot.request.sg_list = &slot.segment;
  for (std::uint32_t index = before; index < slots_.size(); ++index) add_to_used(index);
  chain_length_ = std::clamp<std::uint32_t>(slots_.size() / 4, 1, 16);
  urgent_length_ = chain_length_ + chain_length_ / 2;
  post_used();
  return slots_.size() > before;
}

void ReceiveQueue::add_to_used(std::uint32_t index) {
  Slot& slot = slots_[index];
  slot.request = {.wr_id = std::uint64_t{index} << 32 | label_,
                  .next = used_,
                  .sg_list = &slot.segment,
                  .num_sge = 1};
  used_ = &slot.request;
}

void ReceiveQueue::restart() {
  label_ += 0x100;
  broken_ = false;
  used_ = nullptr;
  for (std::uint32_t index = 0; index < slots_.size(); ++index) add_to_used(index);
  post_used();
}

void ReceiveQueue::post_used() {
  if (used_ == nullptr) return;
  ibv_recv_wr* refused = nullptr;
  const int error = options_.shared_queue != nullptr
                        ? ibv_post_srq_recv(options_.shared_queue, used_, &refused)
                        : ibv_post_recv(options_.queue_pair, used_, &refused);
  broken_ |= error != 0;
  used_ = nullptr;
  used_count_ = 0;
}

}  // namespace weft::lane
