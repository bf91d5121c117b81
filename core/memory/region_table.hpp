#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/memory/scatter.hpp"
#include "weft/memory.hpp"

// A transfer may outlast the region that admitted it, and the same key may name other memory by
// then. So the table counts its changes, and a transfer may use only memory that was exposed
// already in the generation that admitted it.
namespace weft {
namespace memory {

/// Counts from 1.
using Generation = std::uint64_t;

struct Rights {
  bool read = false;
  bool write = false;
};

/// Exposed memory that cannot be withdrawn while this lives. It holds the table's lock.
struct Lease {
  std::unique_lock<std::mutex> lock;
  Generation generation;
  Scatter memory;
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
  Result<RegionKey> expose(const RegionOptions& options);
  Result<> withdraw(RegionKey key);
  Result<> attach(RegionKey key, void* start, std::size_t size);
  Result<> detach(RegionKey key, const void* start);
  Result<> count_writes(RegionKey key, Counter* counter);
  /// Counts one write in the counter of each region that the ranges name.
  void note_write(std::span<const RemoteRange> ranges);

  /// Empty unless every range lies in a region that grants the rights, and did so in `admitted`.
  std::optional<memory::Lease> lease(std::span<const RemoteRange> ranges, memory::Rights needed,
                                     memory::Generation admitted = ~memory::Generation{0});
  /// Null unless the same holds for writing to the range.
  memory::Pin pin(const RemoteRange& range, memory::Generation admitted);

 private:
  friend memory::Unpin;

  struct Piece {
    std::uintptr_t start;
    std::uint64_t size;
    std::uint64_t base;
    memory::Generation since;

    bool holds(const RemoteRange& range) const {
      const std::uint64_t offset = range.address - base;
      return offset <= size && range.size <= size - offset;
    }
  };
  struct Region {
    Piece first;
    memory::Rights rights;
    std::map<std::uint64_t, Piece> attached = {};
    Counter* writes = nullptr;

    const Piece* piece_with(const RemoteRange& range) const;
  };

  void wait_for_pins(std::unique_lock<std::mutex>& lock, RegionKey key);

  std::mutex mutex_;
  std::condition_variable unpinned_;
  std::atomic<bool> counts_writes_{false};  // Spares the lock where nothing was ever counted.
  memory::Generation generation_ = 1;
  std::unordered_map<RegionKey, Region> regions_;
  std::list<memory::PinnedRange> pins_;
};

}  // namespace weft
