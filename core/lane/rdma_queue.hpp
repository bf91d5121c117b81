#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/base/ring.hpp"
#include "core/lane/buffer.hpp"

namespace weft::lane {

struct ConnectedLink;

enum class RdmaKind : std::uint8_t {
  fetch,  ///< A read for the rendezvous protocol.
  read,
  write,
  flushed_write,  ///< It ends only once a later read has pushed it into the peer's memory.
  flush,          ///< That read, if no other comes.
};

constexpr bool writes(RdmaKind kind) {
  return kind == RdmaKind::write || kind == RdmaKind::flushed_write;
}

struct RdmaRequest {
  RdmaKind kind = RdmaKind::fetch;
  std::span<std::byte> local;
  std::optional<std::uint32_t> local_key;  ///< Without one, the lane copies the bytes.
  std::uint64_t remote = 0;
  std::uint32_t remote_key = 0;
  std::uint32_t token = 0;  ///< Comes back when the request has finished.
};

/// The RDMA requests that one send queue has in flight, oldest first.
class RdmaQueue {
 public:
  struct Entry {
    RdmaKind kind = RdmaKind::fetch;
    /// Of the work request whose completion ends it. A write that awaits a read has none yet.
    std::optional<std::uint32_t> position;
    std::uint32_t token = 0;
    std::uint32_t size = 0;
    ConnectedLink* link = nullptr;
    Buffer* bounce = nullptr;
    std::byte* sink = nullptr;  ///< Where a read's bytes go from `bounce`.
  };

  bool empty() const { return entries_.empty(); }
  bool awaits_flush() const { return unflushed_ != 0; }
  /// Whether one is so long that its queue may well stand still meanwhile.
  bool has_long_request() const {
    constexpr std::uint32_t longest_short = 8 << 20;
    for (std::uint32_t i = 0; i < entries_.size(); ++i) {
      if (entries_[i].size > longest_short) return true;
    }
    return false;
  }

  void push(Entry entry, std::uint32_t position) {
    for (std::uint32_t i = entries_.size(); !writes(entry.kind) && unflushed_ != 0;) {
      if (entries_[--i].position) continue;
      entries_[i].position = position;
      --unflushed_;
    }
    if (entry.kind == RdmaKind::flushed_write) {
      ++unflushed_;
    } else {
      entry.position = position;
    }
    entries_.push(entry);
  }
  /// Whether the oldest has ended, given the position of the last completion.
  bool front_has_ended(std::uint32_t completed) const {
    if (empty()) return false;
    const std::optional<std::uint32_t> position = entries_[0].position;
    return position && static_cast<std::int32_t>(completed - *position) >= 0;
  }
  Entry pop() {
    unflushed_ -= entries_.front().position ? 0 : 1;
    return entries_.pop();
  }

 private:
  Ring<Entry> entries_;
  std::uint32_t unflushed_ = 0;
};

}  // namespace weft::lane
