#pragma once

#include <map>
#include <optional>

#include "core/base/clock.hpp"
#include "core/memory/unmap_monitor.hpp"

namespace weft::memory {

/// Knows which of the process's memory may stay registered, and has the monitor watch it.
///
/// That is private anonymous memory, the process's own SharedMemory, and the program's static data,
/// which cannot be unmapped. The pages of any other file can be taken away with no event.
///
/// Telling them apart takes a read of /proc/self/maps, whose cost grows with the mappings. So the
/// answer for a whole mapping is kept, and reading may take only a small share of the time.
class MappingTable {
 public:
  explicit MappingTable(UnmapMonitor& monitor) : monitor_(monitor) {}

  /// The watched memory around `range`; nothing unless that holds all of it.
  std::optional<AddressRange> watch(AddressRange range);
  void on_changed(AddressRange range);

 private:
  struct Known {
    std::uintptr_t end;
    bool is_watched;
    Time expires;  ///< No event tells when memory that is not watched gives way to other.
  };

  bool may_read(Time now);
  void learn(AddressRange range, Time now);

  UnmapMonitor& monitor_;
  std::map<std::uintptr_t, Known> known_;  // By first address, with no overlap.
  Duration credit_{};
  Time credited_;
};

}  // namespace weft::memory
