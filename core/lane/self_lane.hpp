#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "core/lane/lane.hpp"

namespace weft::lane {

/// Carries an endpoint's frames to itself: all that is sent between two polls is one frame.
class SelfLane {
 public:
  Link& link() { return link_; }

  Frame reserve(Link&, FrameRequest request) {
    sending_.resize(capacity);
    const std::size_t room = capacity - used_;
    if (room < std::min(request.size, min_frame_size)) return {};
    return {sending_.data() + used_, std::min(request.size, room)};
  }
  void commit(Link&, std::size_t size) { used_ += size; }
  template <typename Write>
  static bool send_short(Link&, std::size_t, Write) {
    return false;
  }

  bool pending() const { return used_ != 0; }
  void poll(FrameSink& visit) {
    std::swap(sending_, arrived_);
    visit(link_, {arrived_.data(), std::exchange(used_, 0)});
  }

 private:
  static constexpr std::size_t capacity = 32 * 1024;

  Link link_;
  std::vector<std::byte> sending_;
  std::vector<std::byte> arrived_;
  std::uint32_t used_ = 0;
};
static_assert(FrameLane<SelfLane, Link>);

}  // namespace weft::lane
