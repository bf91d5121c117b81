#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/coll/layout.hpp"
#include "weft/error.hpp"

namespace weft::coll {

/// One member's view of the memory that a team's members on one node share.
///
/// They all count the same steps. In a step, a member may post a chunk on a board, which any number
/// of the others read. Each member has a board for what it contributes, and each domain one for
/// what is broadcast. A board is a ring of cells, and a cell's step number shows when it is filled.
/// A cell is used again once all members have finished its last step, so a root may run ahead, and
/// nothing is ever reset. Short chunks lie in the cell's own cache line.
class NodeSegment {
 public:
  static constexpr std::size_t chunk_size = 32 * 1024;

  using Step = std::uint64_t;
  /// A member's local index, or what domain_board gives.
  using Board = std::uint32_t;

  /// What a chunk of a broadcast says of the whole.
  struct Label {
    Rank root = 0;
    std::uint16_t size = 0;
    bool last = true;
    Status status = Status::ok;
  };

  /// The zeroed bytes that it needs. Most are touched only by long chunks.
  static std::size_t size_for(const Layout& layout, std::uint32_t node);
  NodeSegment(std::byte* memory, const Layout& layout, Rank self);

  std::uint32_t size() const { return size_; }
  std::uint32_t self() const { return self_; }
  /// The members whose contributions this one combines with its own, in rising order: those below
  /// it in its domain's tree and then, for the leader, the heads of the other domains.
  const std::vector<std::uint32_t>& children() const { return children_; }
  Board domain_board(std::uint32_t local) const;
  /// Whether this member is the first of its domain, and whether that has others.
  bool is_head() const { return is_head_; }
  bool has_company() const { return has_company_; }

  Step begin_step() { return ++step_; }
  /// This member reads nothing more of the steps that it has begun.
  void finish_steps() { presence(self_).finished.store(step_, std::memory_order_release); }

  bool has_room(Step step, std::size_t size) {
    const Step ring = size <= sizeof(Cell::bytes) ? cell_count : chunk_count;
    return step <= all_finished_ + ring || step <= count_finished() + ring;
  }
  /// Where a chunk of this size lies.
  std::byte* chunk(Board board, Step step, std::size_t size) const {
    if (size <= sizeof(Cell::bytes)) return cell(board, step).bytes.data();
    return chunks_ + (board * chunk_count + step % chunk_count) * chunk_size;
  }
  void post(Board board, Step step, const Label& label) {
    cell(board, step).label = label;
    cell(board, step).step.store(step, std::memory_order_release);
  }
  bool is_posted(Board board, Step step) const {
    return cell(board, step).step.load(std::memory_order_acquire) == step;
  }
  Label label(Board board, Step step) const { return cell(board, step).label; }

  /// A call begins, for which every member must take at least one step.
  void begin_call() { needed_ = step_ + 1; }
  /// A member whose process has ended before its part in this call.
  std::optional<std::uint32_t> find_ended() const;
  /// Whether the others have read all that they will, so that the memory may go.
  bool is_quiet();

  /// Tells the others that the team has failed.
  void report_failure(std::string_view cause);
  /// Empty unless one of them has.
  std::string failure() const;

 private:
  static constexpr Step cell_count = 64;
  static constexpr Step chunk_count = 8;

  struct alignas(64) Cell {
    std::atomic<Step> step;
    Label label;
    std::array<std::byte, 48> bytes;
  };
  static_assert(sizeof(Cell) == 64);
  /// Processors fetch lines in pairs.
  struct alignas(128) Presence {
    std::atomic<Step> finished;
    std::atomic<std::uint32_t> process;
  };
  struct alignas(128) Notice {
    enum class State : std::uint32_t { blank, taken, written };
    std::atomic<State> state;
    std::array<char, 1000> cause;
  };

  Cell& cell(Board board, Step step) const {
    return cells_[board * cell_count + step % cell_count];
  }
  Presence& presence(std::uint32_t local) const { return presences_[local]; }
  bool has_ended_before(std::uint32_t local, Step step) const;
  Step count_finished();

  std::uint32_t size_;
  std::uint32_t self_;
  std::vector<std::uint32_t> domains_;
  std::vector<std::uint32_t> children_;
  bool is_head_;
  bool has_company_;
  std::byte* chunks_;
  Cell* cells_;
  Notice* notice_;
  Presence* presences_;
  Step step_ = 0;
  Step needed_ = 0;
  Step all_finished_ = 0;
};

}  // namespace weft::coll
