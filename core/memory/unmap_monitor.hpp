#pragma once

// Learns from userfaultfd when an address stops meaning the pages it meant: munmap, mremap, mmap
// over it, a shrinking brk, MADV_DONTNEED and MADV_FREE.
//
// Memory is registered in write-protect mode and never protected, so the host program takes no
// faults. The kernel holds the unmapping thread, perhaps inside free(), until its event is read.
// So the reader has a thread of its own, and only copies events into a fixed ring.
//
// Another thread can map the same address anew before that event is read. UFFDIO_WRITEPROTECT
// fails from before the pages go until after the read, and the ring is locked from before the read
// until the event is in it. So once settle() succeeds, next_change() knows every earlier change.
//
// One way to replace pages raises no event at all: shmat with SHM_REMAP.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>

#include "core/base/descriptor.hpp"
#include "core/base/mapping.hpp"

namespace weft::memory {

struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  std::size_t size() const { return end - begin; }
  bool overlaps(AddressRange other) const { return begin < other.end && other.begin < end; }
};

class UnmapMonitor {
 public:
  /// The monitor lasts as long as the process. A forked child gets its own.
  static Result<UnmapMonitor*> of_process();

  /// Reports changes to these pages from now on, unless it gives false.
  bool watch(AddressRange pages) const;

  /// Waits briefly for changes in flight. If it fails, next_change() may lack some.
  bool settle() const;

  /// The change numbered `cursor`, which then advances. A reader that has fallen too far behind is
  /// told that all memory has changed.
  std::optional<AddressRange> next_change(std::uint64_t& cursor);

  /// A descriptor with an edge after each change, for epoll. It must not be read.
  Descriptor change_signal() const;

 private:
  Result<> start();
  /// 0 or an errno, which is EAGAIN while a change is in flight.
  int ask_kernel(std::size_t probe_size) const;
  void read_events();

  Descriptor events_;
  Descriptor signal_;
  Mapping probe_;
  std::atomic<bool> checks_changes_first_{false};

  std::mutex mutex_;  // Nothing allocates or frees while holding it.
  std::array<AddressRange, 1024> changes_;
  std::uint64_t change_count_ = 0;
};

}  // namespace weft::memory
