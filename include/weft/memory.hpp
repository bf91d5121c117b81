#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "weft/completion.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"
#include "weft/shared_memory.hpp"

namespace weft {

/// Names an exposed region to peers. Keys that Weft chooses are unpredictable.
using RegionKey = std::uint64_t;

struct RegionOptions {
  void* start = nullptr;
  std::size_t size = 0;
  bool remote_read = false;
  bool remote_write = false;
  /// The address by which peers name the first byte; by default, `start` itself.
  std::optional<std::uint64_t> remote_base = {};
  /// By default Weft chooses the key.
  std::optional<RegionKey> key = {};
};

/// When a peer starts to read and write a region by itself.
enum class Pinning : std::uint8_t {
  never,
  at_first_use,
  when_reused,  ///< For regions that may serve one transfer only, and would then gain nothing.
};

/// The memory that peers may read, write and update through the endpoints that use this table.
/// Exposing pins nothing. Safe on any thread. It must outlive those endpoints.
class WEFT_API RegionTable {
 public:
  RegionTable();
  RegionTable(const RegionTable&) = delete;
  RegionTable& operator=(const RegionTable&) = delete;
  ~RegionTable();

  Result<RegionKey> expose(const RegionOptions& options);

  /// Once this returns, no peer's operation writes the memory, and no read succeeds with bytes
  /// that are stored later. An operation that it cuts short, or that arrives afterwards, completes
  /// in error at its initiator. It waits for data that the HCA is writing there just now, and for
  /// the peers of a pinned region to let go of it, but no more than a second for those.
  Result<> withdraw(RegionKey key);

  /// Adds more memory to a region, with the same rights. Peers name it by its own addresses. A
  /// range may span attached pieces that adjoin. Pieces must not overlap.
  Result<> attach(RegionKey key, void* start, std::size_t size);
  /// Withdraws the piece that was attached at `start`.
  Result<> detach(RegionKey key, const void* start);

  /// Lets peers read and write the region with no work at this side: by RDMA, or within a node by a
  /// single copy. A peer's first access is still served here, and pins the piece that it touches.
  /// From then on the memory must stay mapped for as long as peers access it. A region that cannot
  /// be pinned, or read, or whose writes are counted, is served as before.
  Result<> pin(RegionKey key, Pinning pinning = Pinning::at_first_use);

  /// Has atomics on the region hold the lock of `guard`, which must stay until it is withdrawn.
  /// They are then faster, and atomic with apply_guarded in any process, but not with the
  /// processor's atomic instructions.
  Result<> guard_atomics(RegionKey key, SharedMemory& guard);

  /// Counts each write or changing atomic on the region once it has taken effect, and wakes the
  /// endpoint that served it. `counter` must stay until the region is withdrawn. Null stops
  /// counting.
  Result<> count_writes(RegionKey key, Counter* counter);

  class Impl;
  Impl& impl() const { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

/// Part of a peer's exposed region.
struct RemoteRange {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  RegionKey key = 0;
};

/// Equal blocks of a peer's exposed region, `stride` bytes apart.
struct RemoteBlocks {
  std::uint64_t address = 0;
  std::int64_t stride = 0;
  std::uint32_t size = 0;
  std::uint32_t count = 1;
};

}  // namespace weft
