#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/memory/region.hpp"
#include "core/memory/scatter.hpp"

namespace weft {
namespace memory {

/// Exposed memory that cannot be withdrawn while this lives. It holds the table's lock.
struct Lease {
  std::unique_lock<std::mutex> lock;
  Generation generation;
  Scatter memory;
  std::array<SharedMemory*, max_segments> guards;  ///< For each part of `memory`.
};

/// The same for a whole region, which is null if there is none.
struct RegionLease {
  std::unique_lock<std::mutex> lock;
  Region* region;
};

struct PinnedRange {
  RegionKey key;
  Generation generation;
};

struct Unpin {
  RegionTable::Impl* table;
  std::list<PinnedRange>::iterator place;
  void operator()(const PinnedRange*) const;
};

/// Exposed memory that the HCA may be writing. Withdrawing it waits until this is gone.
using Pin = std::unique_ptr<const PinnedRange, Unpin>;

}  // namespace memory

class RegionTable::Impl {
 public:
  /// Returns once no peer accesses these pieces directly through some endpoint.
  using Revoker = std::function<void(std::span<const memory::Generation>)>;
  using Revokers = std::list<Revoker>;

  Revokers::iterator add_revoker(Revoker revoker);
  void remove_revoker(Revokers::iterator revoker);

  Result<RegionKey> expose(const RegionOptions& options);
  Result<> withdraw(RegionKey key);
  Result<> attach(RegionKey key, void* start, std::size_t size);
  Result<> detach(RegionKey key, const void* start);
  Result<> count_writes(RegionKey key, Counter* counter);
  /// Has `change` change the region, and ends direct access if the region no longer allows it.
  Result<> change(RegionKey key, const std::function<void(memory::Region&)>& change);
  /// Counts one write in the counter of each region that the ranges name.
  void note_write(std::span<const RemoteRange> ranges);

  /// Empty unless every range lies in a region that grants the rights, and did so in `admitted`.
  std::optional<memory::Lease> lease(std::span<const RemoteRange> ranges, memory::Rights needed,
                                     memory::Generation admitted = ~memory::Generation{0});
  memory::RegionLease lease_region(RegionKey key, memory::Rights needed);
  /// Null unless the same holds for writing to the range.
  memory::Pin pin(const RemoteRange& range, memory::Generation admitted);
  /// The piece around a range that a peer has used, if it may now access that directly.
  std::optional<std::pair<memory::Piece, memory::Rights>> grant(const RemoteRange& range);

 private:
  friend memory::Unpin;

  using Piece = memory::Piece;
  using Region = memory::Region;

  void revoke(std::span<const memory::Generation> pieces);
  void wait_for_pins(std::unique_lock<std::mutex>& lock, RegionKey key);

  std::mutex mutex_;
  std::condition_variable unpinned_;
  std::atomic<bool> counts_writes_{false};  // Spares the lock where nothing was ever counted.
  memory::Generation generation_ = 1;
  std::unordered_map<RegionKey, Region> regions_;
  std::list<memory::PinnedRange> pins_;

  std::mutex revokers_mutex_;  // Taken before an endpoint's lock, which is taken before `mutex_`.
  Revokers revokers_;
};

}  // namespace weft
