#pragma once

#include <vector>

#include "core/lane/lane.hpp"
#include "core/protocol/packet.hpp"

namespace weft::protocol {

/// Small finished packets that wait for room on a lane, and then share frames.
class PacketQueue {
 public:
  bool empty() const { return begin_ == end_; }
  std::size_t size() const { return end_ - begin_; }

  /// Room for one packet of at most lane::min_frame_size bytes.
  std::byte* append(std::size_t size) {
    if (!has_capacity(size)) [[unlikely]]
      make_room(size);
    return append_within_capacity(size);
  }
  bool has_capacity(std::size_t size) const { return end_ + size <= bytes_.size(); }
  std::byte* append_within_capacity(std::size_t size) {
    return bytes_.data() + std::exchange(end_, end_ + size);
  }

  /// Moves as many whole packets as fit. Returns their size.
  std::size_t move_into(lane::Frame frame) {
    std::size_t moved = size();
    if (moved > frame.size()) {
      moved = 0;
      while (moved + packet_size_at(moved) <= frame.size()) moved += packet_size_at(moved);
    }
    copy_bytes(frame.data(), bytes_.data() + begin_, moved);
    begin_ += moved;
    if (empty()) begin_ = end_ = 0;
    return moved;
  }

 private:
  std::size_t packet_size_at(std::size_t offset) const {
    return load<PacketHeader>(bytes_.data() + begin_ + offset).size;
  }

  [[gnu::noinline]] void make_room(std::size_t size) {
    bytes_.erase(bytes_.begin(), bytes_.begin() + static_cast<std::ptrdiff_t>(begin_));
    end_ -= std::exchange(begin_, 0);
    bytes_.resize(2 * (end_ + size));
  }

  std::vector<std::byte> bytes_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace weft::protocol
