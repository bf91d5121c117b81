#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "weft/completion.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"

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
  /// in error at its initiator. It waits for data that the HCA is writing there just now.
  Result<> withdraw(RegionKey key);

  /// Adds more memory to a region, with the same rights. Peers name it by its own addresses. A
  /// range must lie within one piece, and pieces must not overlap.
  Result<> attach(RegionKey key, void* start, std::size_t size);
  /// Withdraws the piece that was attached at `start`.
  Result<> detach(RegionKey key, const void* start);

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

}  // namespace weft
