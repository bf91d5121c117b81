#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/base/descriptor.hpp"
#include "core/base/service_thread.hpp"
#include "core/memory/mapping_table.hpp"
#include "core/verbs/objects.hpp"

namespace weft::memory {

class Registration;

/// What the HCA may do with a buffer.
enum class Use : std::uint8_t {
  source,       ///< Read it, for this side or for a peer. It may be read-only memory.
  destination,  ///< Write it for this side. No peer has access.
  region,       ///< Read and write it for a peer. Only acquire_alone takes this.
};

/// Keeps application buffers registered from one message to the next. Safe on any thread.
///
/// A buffer stays cached until its pages are unmapped or discarded, or it is the least recently
/// used when room is needed. Memory that mapping_table.hpp rules out is registered anew each time.
class RegistrationCache : public std::enable_shared_from_this<RegistrationCache> {
 public:
  /// The process's cache for `device`, sized by FI_WEFT_REGISTRATION_CACHE. It lasts while anyone
  /// holds it or one of its registrations.
  static std::shared_ptr<RegistrationCache> of(const std::shared_ptr<verbs::Device>& device);
  /// A separate cache that keeps at most `capacity` bytes.
  static std::shared_ptr<RegistrationCache> create(std::shared_ptr<verbs::Device> device,
                                                   std::size_t capacity);

  /// Keys for these bytes, and in cached memory perhaps for more around them. Work requests use
  /// virtual addresses. Status::no_resources means that the buffer cannot be pinned even with all
  /// idle entries released. An empty buffer gives an empty registration.
  Result<Registration> acquire(const void* address, std::size_t size, Use use);

  /// The same, but the keys cover these bytes alone, and end with the registration.
  Result<Registration> acquire_alone(const void* address, std::size_t size, Use use);

  /// Whether RDMA on a buffer of this size beats copying it into packets. Without a cache, each
  /// message registers anew. By UCX's estimates that takes 16 us and 0.06 ns a byte, and a copy
  /// 0.17 ns a byte, so the two meet at about 140 KiB.
  static constexpr std::size_t least_uncached_size = 256 << 10;
  bool pays_to_register(std::size_t size);

  /// Unpins every buffer that is not in use. Returns whether there was one.
  bool release_idle();

  struct Counters {
    std::uint64_t hits = 0;
    std::uint64_t misses = 0;
    std::size_t cached_bytes = 0;
  };
  Counters counters() const;
  /// The access flag for memory that is read only after a completion, or 0. It lets the HCA's
  /// writes pass each other on PCIe. A region has no such completion, and keeps their order.
  unsigned relaxed_ordering() const { return relaxed_ordering_; }

 private:
  friend class Registration;

  /// Owned by the cache while `cached`, and by its users together otherwise.
  struct Entry : boost::intrusive::list_base_hook<> {
    AddressRange range;
    Use use = Use::source;
    verbs::MemoryRegion region;
    std::size_t users = 0;
    bool cached = false;
  };
  /// By first address. No entry holds another, so the last addresses are in order too.
  using Index = std::map<std::uintptr_t, Entry*>;

  RegistrationCache(std::shared_ptr<verbs::Device> device, std::size_t capacity);
  ~RegistrationCache();

  bool is_inherited() const { return generation_ != service::process_generation(); }
  Index& index_for(Use use) { return indexes_[static_cast<std::size_t>(use)]; }
  bool start_monitoring();
  Entry* find(AddressRange range, Use use);
  AddressRange widen(AddressRange range, Use use, AddressRange bounds);
  Result<verbs::MemoryRegion> pin(AddressRange range, Use use) const;
  Result<verbs::MemoryRegion> pin_or_evict(AddressRange range, Use use);
  void insert(Entry& entry);
  void forget(Entry& entry);
  void forget_changed();
  void forget_changed_when_free();
  bool evict(std::size_t bytes);
  void trim();
  void release(Entry& entry);
  void revoke(Entry& entry);

  const std::shared_ptr<verbs::Device> device_;
  const std::size_t capacity_;
  unsigned relaxed_ordering_;
  const std::uint64_t generation_ = service::process_generation();

  mutable std::mutex mutex_;
  std::array<Index, 2> indexes_;
  boost::intrusive::list<Entry> idle_;  // Least recently used first.
  Counters counters_;

  bool monitor_sought_ = false;
  UnmapMonitor* monitor_ = nullptr;
  std::optional<MappingTable> mappings_;
  std::uint64_t next_change_ = 0;
  service::Watch retry_watch_;  // Apart, as change_watch_ may call back before it is assigned.
  Descriptor change_signal_;
  service::Watch change_watch_;
};

/// Keeps a buffer pinned for as long as it lives.
class Registration {
 public:
  Registration() = default;
  Registration(Registration&& other) noexcept = default;
  Registration& operator=(Registration&& other) noexcept {
    if (this == &other) return *this;
    reset();
    cache_ = std::move(other.cache_);
    entry_ = other.entry_;
    return *this;
  }
  ~Registration() { reset(); }

  explicit operator bool() const { return cache_ != nullptr; }
  /// Both keys are 0 when the registration is empty.
  std::uint32_t local_key() const { return cache_ ? entry_->region.local_key() : 0; }
  std::uint32_t remote_key() const { return cache_ ? entry_->region.remote_key() : 0; }

  void reset() {
    if (cache_) std::exchange(cache_, nullptr)->release(*entry_);
  }
  /// Resets, and makes the keys invalid as soon as no other Registration has them.
  void revoke() {
    if (cache_) cache_->revoke(*entry_);
    reset();
  }

 private:
  friend class RegistrationCache;
  Registration(std::shared_ptr<RegistrationCache> cache, RegistrationCache::Entry& entry)
      : cache_(std::move(cache)), entry_(&entry) {
    ++entry.users;
  }

  std::shared_ptr<RegistrationCache> cache_;
  RegistrationCache::Entry* entry_ = nullptr;
};

}  // namespace weft::memory
