#include "core/msg/region_table.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/identity.hpp"

namespace weft {

Result<RegionKey> RegionTable::Impl::expose(const RegionOptions& options) {
  const auto start = reinterpret_cast<std::uintptr_t>(options.start);
  if (start + options.size < start) {
    return fail(Status::invalid_argument, "a region of {} bytes at {:#x} runs past all memory",
                options.size, start);
  }
  const Region region{static_cast<std::byte*>(options.start),
                      options.size,
                      options.remote_base.value_or(start),
                      {options.remote_read, options.remote_write}};
  // The top bit stays clear: libfabric takes a key of all ones for "no key".
  const RegionKey key = options.key ? *options.key : random_id() >> 1;
  const std::lock_guard lock(mutex_);
  if (!regions_.emplace(key, region).second) {
    return fail(Status::in_use, "key {:#x} names another region; choose a different one", key);
  }
  return key;
}

Result<> RegionTable::Impl::withdraw(RegionKey key) {
  const std::lock_guard lock(mutex_);
  if (regions_.erase(key) == 0) return fail(Status::not_found, "no region has key {:#x}", key);
  return {};
}

Result<> RegionTable::Impl::count_writes(RegionKey key, Counter* counter) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return fail(Status::not_found, "no region has key {:#x}", key);
  found->second.writes = counter;
  counts_writes_ = true;
  return {};
}

void RegionTable::Impl::note_write(std::span<const RemoteRange> ranges) {
  if (!counts_writes_) return;
  const std::lock_guard lock(mutex_);
  for (auto range = ranges.begin(); range != ranges.end(); ++range) {
    const auto found = regions_.find(range->key);
    const bool is_first = std::ranges::find(ranges, range->key, &RemoteRange::key) == range;
    if (is_first && found != regions_.end() && found->second.writes != nullptr) {
      ++found->second.writes->succeeded;
    }
  }
}

std::optional<msg::Lease> RegionTable::Impl::lease(std::span<const RemoteRange> ranges,
                                                   msg::Rights needed) {
  msg::Lease lease{std::unique_lock(mutex_)};
  for (const RemoteRange& range : ranges) {
    const auto found = regions_.find(range.key);
    if (found == regions_.end()) return std::nullopt;
    const Region& region = found->second;
    const std::uint64_t offset = range.address - region.base;
    if (offset > region.size || range.size > region.size - offset ||
        (needed.read && !region.rights.read) || (needed.write && !region.rights.write)) {
      return std::nullopt;
    }
    const std::uintptr_t place = reinterpret_cast<std::uintptr_t>(region.start) + offset;
    lease.memory.append({reinterpret_cast<void*>(place), range.size});
  }
  return lease;
}

RegionTable::RegionTable() : impl_(std::make_unique<Impl>()) {}
RegionTable::~RegionTable() = default;

Result<RegionKey> RegionTable::expose(const RegionOptions& options) {
  return impl_->expose(options);
}

Result<> RegionTable::withdraw(RegionKey key) { return impl_->withdraw(key); }

Result<> RegionTable::count_writes(RegionKey key, Counter* counter) {
  return impl_->count_writes(key, counter);
}

}  // namespace weft
