#include "core/lane/receive_queue.hpp"

#include <algorithm>
#include <utility>

namespace weft::lane {

ReceiveQueue::ReceiveQueue(BufferPool& pool, const Options& options)
    : label_(static_cast<std::uint32_t>(options.kind)), pool_(pool), options_(options) {}

ReceiveQueue::~ReceiveQueue() {
  for (const Slot& slot : slots_) slot.buffer->release();
}

void ReceiveQueue::add_slots(std::uint32_t depth) {
  post_used();  // The chain points into the slots, which are about to move.
  while (slots_.size() < std::min(depth, options_.max_depth)) {
    Buffer* buffer = pool_.take_for_good();
    if (buffer == nullptr) break;
    slots_.push_back(
        {.segment = {.addr = reinterpret_cast<std::uintptr_t>(buffer->data + options_.offset),
                     .length = static_cast<std::uint32_t>(pool_.buffer_size() - options_.offset),
                     .lkey = buffer->local_key},
         .buffer = buffer});
  }
  for (Slot& slot : slots_) slot.request.sg_list = &slot.segment;
}

bool ReceiveQueue::grow_to(std::uint32_t depth) {
  const std::uint32_t before = slots_.size();
  add_slots(depth);
  for (std::uint32_t index = before; index < slots_.size(); ++index) add_to_used(index, label_);
  chain_length_ = std::clamp<std::uint32_t>(slots_.size() / 4, 1, 16);
  urgent_length_ = chain_length_ + chain_length_ / 2;
  post_used();
  return slots_.size() > before;
}

std::uint32_t ReceiveQueue::share_of(const verbs::QueuePair* borrower) const {
  return std::ranges::find(shares_, borrower, &Share::borrower) - shares_.begin();
}

bool ReceiveQueue::prepare_share() {
  if (share_of(nullptr) < shares_.size()) return true;
  const std::uint32_t needed = (shares_.size() + 1) * share_size();
  add_slots(needed);
  if (slots_.size() < needed) return false;
  shares_.push_back({.label = label_});
  return true;
}

void ReceiveQueue::lend_share(const verbs::QueuePair& borrower) {
  shares_[share_of(nullptr)].borrower = &borrower;
}

void ReceiveQueue::post_share(const verbs::QueuePair& borrower) {
  const std::uint32_t share = share_of(&borrower);
  for (std::uint32_t slot = 0; slot < share_size(); ++slot) {
    add_to_used(share * share_size() + slot, shares_[share].label);
  }
  post_used();
}

void ReceiveQueue::recall_share(const verbs::QueuePair& borrower) {
  post_used();  // So that none of its slots is left in the chain.
  const std::uint32_t share = share_of(&borrower);
  shares_[share] = {.label = shares_[share].label + 0x100};
  for (std::uint32_t slot = 0; slot < share_size(); ++slot) {
    slots_[share * share_size() + slot].request.wr_id = 0;
  }
}

void ReceiveQueue::post_to_borrowers() {
  while (ibv_recv_wr* request = used_) {
    used_ = std::exchange(request->next, nullptr);
    const verbs::QueuePair& borrower = *shares_[(request->wr_id >> 32) / share_size()].borrower;
    ibv_recv_wr* refused = nullptr;
    // One broken connection must not fail the others.
    if (ibv_post_recv(borrower.get(), request, &refused) != 0) {
      broken_ |= borrower.state() != IBV_QPS_ERR;
    }
  }
  used_count_ = 0;
}

void ReceiveQueue::add_to_used(std::uint32_t index, std::uint32_t label) {
  Slot& slot = slots_[index];
  slot.request = {.wr_id = std::uint64_t{index} << 32 | label,
                  .next = used_,
                  .sg_list = &slot.segment,
                  .num_sge = 1};
  used_ = &slot.request;
}

void ReceiveQueue::restart() {
  label_ += 0x100;
  broken_ = false;
  used_ = nullptr;
  for (std::uint32_t index = 0; index < slots_.size(); ++index) add_to_used(index, label_);
  post_used();
}

void ReceiveQueue::post_used() {
  if (used_ == nullptr) return;
  if (lends()) return post_to_borrowers();
  ibv_recv_wr* refused = nullptr;
  const int error = options_.shared_queue != nullptr
                        ? ibv_post_srq_recv(options_.shared_queue, used_, &refused)
                        : ibv_post_recv(options_.queue_pair, used_, &refused);
  broken_ |= error != 0;
  used_ = nullptr;
  used_count_ = 0;
}

}  // namespace weft::lane
