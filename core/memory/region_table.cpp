#include "core/memory/region_table.hpp"

#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/identity.hpp"

namespace weft {
namespace {

Result<std::uintptr_t> address_of_memory(const void* start, std::size_t size) {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  if (address + size >= address) return address;
  return fail(Status::invalid_argument, "a region of {} bytes at {:#x} runs past all memory", size,
              address);
}

auto no_such_region(RegionKey key) {
  return fail(Status::not_found, "no region has key {:#x}", key);
}

}  // namespace

Result<RegionKey> RegionTable::Impl::expose(const RegionOptions& options) {
  const Result<std::uintptr_t> start = address_of_memory(options.start, options.size);
  if (!start) return fail(start);
  // The top bit stays clear: libfabric takes a key of all ones for "no key".
  const RegionKey key = options.key ? *options.key : random_id() >> 1;
  const std::lock_guard lock(mutex_);
  const Region region{{*start, options.size, options.remote_base.value_or(*start), ++generation_},
                      {options.remote_read, options.remote_write}};
  if (!regions_.emplace(key, region).second) {
    return fail(Status::in_use, "key {:#x} names another region; choose a different one", key);
  }
  return key;
}

Result<> RegionTable::Impl::withdraw(RegionKey key) {
  std::unique_lock lock(mutex_);
  if (regions_.erase(key) == 0) return no_such_region(key);
  wait_for_pins(lock, key);
  return {};
}

Result<> RegionTable::Impl::attach(RegionKey key, void* start, std::size_t size) {
  const Result<std::uintptr_t> address = address_of_memory(start, size);
  if (!address) return fail(address);
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return no_such_region(key);
  const auto overlaps = [&](const Piece& piece) {
    return piece.size != 0 && piece.base < *address + size && *address < piece.base + piece.size;
  };
  auto& attached = found->second.attached;
  const auto next = attached.lower_bound(*address);
  if (overlaps(found->second.first) || attached.contains(*address) ||
      (next != attached.end() && next->first < *address + size) ||
      (next != attached.begin() && overlaps(std::prev(next)->second))) {
    return fail(Status::in_use, "some of the {} bytes at {:#x} are in the region already", size,
                *address);
  }
  attached.emplace_hint(next, *address, Piece{*address, size, *address, ++generation_});
  return {};
}

Result<> RegionTable::Impl::detach(RegionKey key, const void* start) {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  std::unique_lock lock(mutex_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return no_such_region(key);
  if (found->second.attached.erase(address) == 0) {
    return fail(Status::not_found, "nothing is attached at {:#x}", address);
  }
  wait_for_pins(lock, key);
  return {};
}

// The endpoint's own thread, or else the service thread, sees the HCA finish.
void RegionTable::Impl::wait_for_pins(std::unique_lock<std::mutex>& lock, RegionKey key) {
  const memory::Generation withdrawn = ++generation_;
  unpinned_.wait(lock, [&] {
    return std::ranges::none_of(pins_, [&](const memory::PinnedRange& pin) {
      return pin.key == key && pin.generation < withdrawn;
    });
  });
}

memory::Pin RegionTable::Impl::pin(const RemoteRange& range, memory::Generation admitted) {
  const auto held = lease({&range, 1}, {.write = true}, admitted);
  if (!held) return {};
  const auto place = pins_.insert(pins_.end(), {range.key, generation_});
  return {&*place, {this, place}};
}

void memory::Unpin::operator()(const PinnedRange*) const {
  const std::lock_guard lock(table->mutex_);
  table->pins_.erase(place);
  table->unpinned_.notify_all();
}

Result<> RegionTable::Impl::count_writes(RegionKey key, Counter* counter) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return no_such_region(key);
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

const RegionTable::Impl::Piece* RegionTable::Impl::Region::piece_with(
    const RemoteRange& range) const {
  if (first.holds(range)) return &first;
  const auto next = attached.upper_bound(range.address);
  if (next == attached.begin()) return nullptr;
  const Piece& piece = std::prev(next)->second;
  return piece.holds(range) ? &piece : nullptr;
}

std::optional<memory::Lease> RegionTable::Impl::lease(std::span<const RemoteRange> ranges,
                                                      memory::Rights needed,
                                                      memory::Generation admitted) {
  memory::Lease lease{std::unique_lock(mutex_), generation_};
  for (const RemoteRange& range : ranges) {
    const auto found = regions_.find(range.key);
    if (found == regions_.end()) return std::nullopt;
    const Region& region = found->second;
    const Piece* piece = region.piece_with(range);
    if (piece == nullptr || piece->since > admitted || (needed.read && !region.rights.read) ||
        (needed.write && !region.rights.write)) {
      return std::nullopt;
    }
    const std::uintptr_t place = piece->start + (range.address - piece->base);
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

Result<> RegionTable::attach(RegionKey key, void* start, std::size_t size) {
  return impl_->attach(key, start, size);
}

Result<> RegionTable::detach(RegionKey key, const void* start) { return impl_->detach(key, start); }

Result<> RegionTable::count_writes(RegionKey key, Counter* counter) {
  return impl_->count_writes(key, counter);
}

}  // namespace weft
