#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <utility>

namespace weft::lane {

/// Sends that wait to be posted to one queue pair together, which costs the HCA one doorbell.
class SendChain {
 public:
  bool is_full() const { return length_ == requests_.size(); }

  /// `request` has one segment.
  void add(const ibv_send_wr& request) {
    ibv_send_wr& added = requests_[length_] = request;
    added.sg_list = &(segments_[length_] = *request.sg_list);
    if (length_ != 0) requests_[length_ - 1].next = &added;
    ++length_;
  }
  /// The first request, or null. The chain is valid until the next add.
  ibv_send_wr* take() { return std::exchange(length_, 0) != 0 ? requests_.data() : nullptr; }

 private:
  std::array<ibv_send_wr, 4> requests_{};
  std::array<ibv_sge, 4> segments_{};
  std::size_t length_ = 0;
};

}  // namespace weft::lane
