#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/lane/frame.hpp"

namespace weft::lane {

/// Carries an endpoint's frames to itself: all that is sent between two polls is one arrival.
class SelfLane : public Link {
 public:
  Frame reserve(std::size_t wanted) {
    sending_.resize(capacity);
    const std::size_t room = capacity - used_;
    if (room < std::min(wanted, min_frame_size)) return {};
    return {sending_.data() + used_, std::min(wanted, room)};
  }
  void commit(std::size_t size) { used_ += size; }

  bool pending() const { return used_ != 0; }
  void poll(Batch& batch) {
    std::swap(sending_, arrived_);
    batch.add({this, arrived_.data(), std::exchange(used_, 0)});
  }

 private:
  static constexpr std::size_t capacity = 32 * 1024;

  std::vector<std::byte> sending_;
  std::vector<std::byte> arrived_;
  std::uint32_t used_ = 0;
};

}  // namespace weft::lane
