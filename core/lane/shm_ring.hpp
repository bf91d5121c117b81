#pragma once

#include <sys/uio.h>
#include <algorithm>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include "core/base/bytes.hpp"
#include "core/lane/lane.hpp"

// The layout of an endpoint's shared segment, and the two ends of a ring in it.
//
// The segment holds one inbound ring for each attached sender, and one pool of buffers for the
// owner's large outbound frames. Nothing has two writers, so a sender that dies at any point
// harms no other. Only pages that are used take memory.
//
// A ring is made of cache lines, called cells. A record starts on a cell and is valid once its
// stamp names its position, so neither side reads an index of the other on the fast path, and a
// small message moves one line between the cores.
namespace weft::lane::shm {

inline constexpr std::size_t cell_size = 64;
inline constexpr std::uint32_t max_rings = 4096;
inline constexpr std::uint32_t large_rings = 8;  ///< The first senders get deeper rings.
inline constexpr std::uint32_t large_ring_cells = 1024;
inline constexpr std::uint32_t small_ring_cells = 64;
inline constexpr std::uint32_t pool_buffers = 128;
/// What a pool buffer holds after its first line, which is for a packet's header.
inline constexpr std::size_t pool_payload_size = 8 * 1024;
inline constexpr std::size_t pool_buffer_size = cell_size + pool_payload_size;

struct alignas(cell_size) Cell {
  static constexpr std::uint16_t in_place = 0xffff;
  static constexpr std::uint16_t padding = 0xfffe;  ///< The rest of the ring is skipped.

  struct alignas(4) Extent {
    std::uint16_t size;
    std::uint16_t place;  ///< in_place, padding, or what place_in_pool gives.
  };

  std::atomic<std::uint32_t> stamp;
  std::atomic<Extent> extent;
  std::array<std::byte, cell_size - 8> frame;  ///< May run on into the following cells.
};
static_assert(sizeof(Cell) == cell_size && std::atomic<Cell::Extent>::is_always_lock_free);

struct RingControl {
  alignas(cell_size) std::atomic<std::uint32_t> consumed;
  /// While set, the owner polls this ring, and the sender need not flag it.
  alignas(cell_size) std::atomic<bool> watched;
  /// The owner has given up on the sender, and may reuse the buffers that it let it read.
  std::atomic<bool> abandoned;
  std::atomic<bool> can_copy;  ///< The owner's process_vm_readv reaches the sender.
  /// The iovec of the sender's process_vm_writev. The kernel reads it from here, so the owner can
  /// call off a copy whose sender was stopped on its way into the call.
  std::atomic<std::uintptr_t> copy_address;
  std::atomic<std::size_t> copy_size;
  /// The sender may copy to and from the regions that were granted to it in this epoch.
  std::atomic<std::uint64_t> grant_epoch;
  std::atomic<std::uint64_t> writing_epoch;  ///< One more than that, while the sender writes.
};

struct Segment {
  alignas(cell_size) std::atomic<std::uint64_t> flagged_words;  ///< Which of `flagged` to look at.
  std::atomic<bool> sleeping;  ///< Whoever clears this rings the doorbell.
  std::atomic<bool> closed;
  std::atomic<std::uint32_t> heartbeat;  ///< Moves for as long as the owner runs.
  alignas(cell_size) std::array<std::atomic<std::uint64_t>, max_rings / 64> flagged;
  /// Tickets for copies that the owner invites senders to share. Whoever clears one does the copy.
  alignas(cell_size) std::array<std::atomic<std::uint32_t>, 256> tickets;
  std::array<RingControl, max_rings> controls;
  alignas(4096) std::array<std::array<std::byte, pool_buffer_size>, pool_buffers> pool;
  std::array<std::array<Cell, large_ring_cells>, large_rings> large;
  std::array<std::array<Cell, small_ring_cells>, max_rings - large_rings> small;

  /// Tickets that follow each other lie in different lines, as each claim takes its line away.
  std::atomic<std::uint32_t>& slot_of(std::uint32_t ticket) {
    return tickets[ticket % 16 * 16 + ticket / 16 % 16];
  }
  std::span<Cell> ring(std::uint32_t index) {
    if (index < large_rings) return large[index];
    return small[index - large_rings];
  }
};

/// Names a frame that starts `offset` bytes, a multiple of 8 below 64, into a pool buffer.
constexpr std::uint16_t place_in_pool(std::uint32_t buffer, std::size_t offset) {
  return buffer * 8 + offset / 8;
}

constexpr std::uint32_t cells_for(std::size_t frame_size) {
  return (offsetof(Cell, frame) + frame_size + cell_size - 1) / cell_size;
}

/// Never zero, which is what unused and cleared cells hold.
constexpr std::uint32_t stamp_of(std::uint32_t position) { return 2 * position + 1; }

inline std::byte* frame_of(Cell& cell) {
  return reinterpret_cast<std::byte*>(&cell) + offsetof(Cell, frame);
}

// Two endpoints of one process map a ring at two addresses, which hides from ThreadSanitizer that
// a record orders its writer before its reader. The offset in the page is the same for both.
#ifdef __SANITIZE_THREAD__
inline void* order_mark(const Cell& cell) {
  static std::array<char, 4096> marks;
  return &marks[reinterpret_cast<std::uintptr_t>(&cell) % marks.size()];
}
inline void note_written(const Cell& cell) { __tsan_release(order_mark(cell)); }
inline void note_read(const Cell& cell) { __tsan_acquire(order_mark(cell)); }
#else
inline void note_written(const Cell&) {}
inline void note_read(const Cell&) {}
#endif

class RingWriter {
 public:
  RingWriter() = default;
  RingWriter(std::span<Cell> cells, RingControl& control)
      : cells_(cells.data()), control_(&control), mask_(cells.size() - 1) {}

  /// The largest frame that may lie in the ring itself.
  std::size_t max_in_place() const { return (mask_ + 1) * cell_size / 8 - offsetof(Cell, frame); }
  std::uint32_t position() const { return position_; }
  std::uint32_t consumed() const { return control_->consumed.load(std::memory_order_acquire); }
  bool watched() const { return control_->watched.load(std::memory_order_relaxed); }
  bool reader_can_copy() const { return control_->can_copy.load(std::memory_order_relaxed); }
  /// Where process_vm_writev may write; null if the reader has given up on this side.
  const iovec* aim_copy(std::uint64_t address, std::size_t size) {
    control_->copy_address.store(address, std::memory_order_relaxed);
    control_->copy_size.store(size);
    if (control_->abandoned.load()) return nullptr;
    return reinterpret_cast<const iovec*>(&control_->copy_address);
  }

  std::uint64_t grant_epoch() const { return control_->grant_epoch.load(); }
  /// These bracket a write to a granted region. Check the epoch after each aim_copy.
  void begin_write(std::uint64_t epoch) {
    control_->writing_epoch.store(epoch + 1, std::memory_order_relaxed);
  }
  void end_write() { control_->writing_epoch.store(0, std::memory_order_release); }

  /// Whether a frame of one cell may be written at next_frame without a reservation.
  bool has_free_cell() const { return room_ != 0; }
  std::byte* next_frame() { return frame_of(cells_[position_ & mask_]); }

  /// Room for a frame in `count` adjoining cells, or null.
  std::byte* reserve(std::uint32_t count) {
    if (count > room_ && !make_room(count)) [[unlikely]]
      return nullptr;
    return next_frame();
  }

  void commit(Cell::Extent extent, std::uint32_t count) {
    Cell& cell = cells_[position_ & mask_];
    const std::uint32_t stamp = stamp_of(position_);
    position_ += count;
    room_ -= count;
    note_written(cell);
    cell.extent.store(extent, std::memory_order_relaxed);
    cell.stamp.store(stamp, std::memory_order_release);
  }
  /// Takes a line that a burst will soon need from the reader's cache, beyond where it looks.
  void look_ahead() { __builtin_prefetch(&cells_[(position_ + 8) & mask_], 1); }

 private:
  [[gnu::noinline]] bool make_room(std::uint32_t count) {
    const std::uint32_t used = position_ - consumed();
    if (used > mask_) return false;
    std::uint32_t free = mask_ + 1 - used;
    std::uint32_t before_end = mask_ + 1 - (position_ & mask_);
    if (count > before_end) {
      if (free < before_end + count) return false;
      commit({0, Cell::padding}, before_end);
      free -= before_end;
      before_end = mask_ + 1;
    }
    room_ = std::min(free, before_end);
    return count <= room_;
  }

  Cell* cells_ = nullptr;
  RingControl* control_ = nullptr;
  std::uint32_t mask_ = 0;
  std::uint32_t position_ = 0;
  std::uint32_t room_ = 0;  // Adjoining cells known to be free.
};

class RingReader {
 public:
  RingReader() = default;
  RingReader(std::span<Cell> cells, RingControl& control, const Segment& sender)
      : cells_(cells.data()), control_(&control), sender_(&sender), mask_(cells.size() - 1) {}

  bool ready() const {
    return cells_[position_ & mask_].stamp.load(std::memory_order_acquire) == stamp_of(position_);
  }

  /// Takes the record that is ready. Padding gives an empty view; a record that points outside
  /// the ring or the pool gives false and stays.
  [[gnu::always_inline]] bool read(ByteView& frame) {
    Cell& cell = cells_[position_ & mask_];
    note_read(cell);
    const Cell::Extent extent = cell.extent.load(std::memory_order_relaxed);
    if (extent.place == Cell::in_place && extent.size <= sizeof cell.frame) [[likely]] {
      frame = {frame_of(cell), extent.size};
      ++position_;
      return true;
    }
    return read_long(cell, extent, frame);
  }

  /// Hands everything read so far back to the sender.
  [[gnu::always_inline]] void release() {
    if (overwritten_) [[unlikely]]
      clear_stamps();
    control_->consumed.store(position_, std::memory_order_release);
    released_ = position_;
  }

  std::uint32_t position() const { return position_; }
  void watch(bool watched) { control_->watched.store(watched, std::memory_order_relaxed); }
  /// After `abandoned` is set, makes a copy that was aimed already move nothing.
  void bar_copy() { control_->copy_size.store(0); }
  std::uint64_t grant_epoch() const { return control_->grant_epoch.load(); }
  /// Ends all of the sender's grants. Only a write that is in the kernel already goes on.
  void end_grants() {
    ++control_->grant_epoch;
    if (writes_without_grant()) bar_copy();
  }
  bool writes_without_grant() const {
    const std::uint64_t writing = control_->writing_epoch.load();
    return writing != 0 && writing != grant_epoch() + 1;
  }
  void tell_can_copy(bool can) { control_->can_copy.store(can, std::memory_order_relaxed); }

 private:
  [[gnu::always_inline]] bool read_long(Cell& cell, Cell::Extent extent, ByteView& frame) {
    const std::uint32_t before_end = mask_ + 1 - (position_ & mask_);
    std::uint32_t count = 1;
    if (extent.place == Cell::padding) {
      frame = {};
      count = before_end;
    } else if (extent.place == Cell::in_place) {
      count = cells_for(extent.size);
      if (count > before_end) return false;
      frame = {frame_of(cell), extent.size};
    } else {
      const std::size_t buffer = extent.place / 8U;
      const std::size_t offset = extent.place % 8U * 8U;
      if (buffer >= pool_buffers || offset + extent.size > pool_buffer_size) return false;
      frame = {sender_->pool[buffer].data() + offset, extent.size};
    }
    overwritten_ |= count > 1;
    position_ += count;
    return true;
  }

  // Where a frame ran over a cell's stamp, its bytes could pass for a stamp on the next lap.
  // Only those are cleared, since writing to every line would take it from the sender's cache.
  [[gnu::noinline]] void clear_stamps() {
    for (std::uint32_t position = released_; position != position_; ++position) {
      auto& stamp = cells_[position & mask_].stamp;
      const std::uint32_t found = stamp.load(std::memory_order_relaxed);
      if (found == stamp_of(position + mask_ + 1)) stamp.store(0, std::memory_order_relaxed);
    }
    overwritten_ = false;
  }

  Cell* cells_ = nullptr;
  RingControl* control_ = nullptr;
  const Segment* sender_ = nullptr;
  std::uint32_t mask_ = 0;
  std::uint32_t position_ = 0;
  std::uint32_t released_ = 0;
  bool overwritten_ = false;
};

}  // namespace weft::lane::shm
