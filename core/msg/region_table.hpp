#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/msg/scatter.hpp"
#include "weft/memory.hpp"

namespace weft {
namespace msg {

struct Rights {
  bool read = false;
  bool write = false;
};

/// Exposed memory that cannot be withdrawn while this lives.
struct Lease {
  std::unique_lock<std::mutex> lock;
  Scatter memory;
};

}  // namespace msg

class RegionTable::Impl {
 public:
  Result<RegionKey> expose(const RegionOptions& options);
  Result<> withdraw(RegionKey key);
  Result<> count_writes(RegionKey key, Counter* counter);
  /// Counts one write in the counter of each region that the ranges name.
  void note_write(std::span<const RemoteRange> ranges);

  /// Empty unless every range lies in a region that grants the rights.
  std::optional<msg::Lease> lease(std::span<const RemoteRange> ranges, msg::Rights needed);

 private:
  struct Region {
    std::byte* start;
    std::uint64_t size;
    std::uint64_t base;
    msg::Rights rights;
    Counter* writes = nullptr;
  };

  std::mutex mutex_;
  std::atomic<bool> counts_writes_{false};  // Spares the lock where nothing was ever counted.
  std::unordered_map<RegionKey, Region> regions_;
};

}  // namespace weft
