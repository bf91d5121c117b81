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

  /// Operations that arrive afterwards complete in error at their initiator.
  Result<> withdraw(RegionKey key);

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
