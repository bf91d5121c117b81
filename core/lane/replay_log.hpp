#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/ring.hpp"
#include "core/lane/buffer.hpp"
#include "core/lane/reliability.hpp"

namespace weft::lane {

/// Counts the frames that one endpoint has sent another on connections, whichever they were.
using FrameNumber = Serial<struct FrameTag>;

/// The frames that went to one peer on a connection and are not yet known to be handled.
///
/// A completion says only that a frame reached the peer's HCA, which may fail before the frame is
/// polled. So frames stay here until the peer's software has counted them. A short frame is
/// written straight into the log, and posted inline from there. A long one keeps its buffer, and
/// has an empty record. Records fill chunks, which are freed whole.
class ReplayLog {
 public:
  static constexpr std::size_t max_record = 220;  ///< Inline, it makes a 256-byte work request.

  ReplayLog() = default;
  ReplayLog(const ReplayLog&) = delete;
  ReplayLog& operator=(const ReplayLog&) = delete;

  bool empty() const { return next_ == handled_; }
  std::uint32_t buffers() const { return buffers_.size(); }

  /// Whether there is room for a record. If not, call add_chunk.
  bool has_room() const { return cursor_ < limit_; }
  void add_chunk();
  /// Whether the peer's count would free a chunk.
  bool has_full_chunk() const { return chunks_.size() > 1; }

  /// Where to write a short frame, before it is appended.
  std::byte* next_record() { return cursor_ + sizeof(std::uint64_t); }
  void append(std::uint64_t size) {
    std::byte* const record = cursor_;
    cursor_ = record + stride(size);
    ++next_.value;
    store(record, size);
  }
  void append(Buffer& buffer) {
    buffers_.push({next_, &buffer});
    append(0);
  }

  /// The peer has handled all frames before `count`. False if some of those were never sent.
  bool on_count(FrameNumber count);
  void on_all_handled() { on_count(next_); }

  struct Unconfirmed {
    FrameNumber first;
    Ring<std::vector<std::byte>> frames;
  };
  /// Empties the log into plain memory. The HCA must have let go of its buffers.
  Unconfirmed take();
  /// Numbers the next frame `count`. The log must be empty.
  void restart_at(FrameNumber count) { next_ = handled_ = count; }

 private:
  static constexpr std::size_t chunk_size = 8192;
  struct Chunk {
    FrameNumber first;
    std::unique_ptr<std::byte[]> records;
  };
  struct LongFrame {
    FrameNumber number;
    Buffer* buffer = nullptr;
  };

  static constexpr std::size_t stride(std::size_t size) { return (size + 15) & ~std::size_t{7}; }

  std::byte* cursor_ = nullptr;
  std::byte* limit_ = nullptr;
  FrameNumber next_;
  FrameNumber handled_;
  Ring<Chunk> chunks_;
  Ring<LongFrame> buffers_;
};

}  // namespace weft::lane
