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

// An RDMA write is known to have reached memory only once a read has followed it.
bool allows_direct_access(const memory::Region& region) {
  return region.pinning != Pinning::never && region.rights.read && region.writes == nullptr;
}

std::vector<memory::Generation> granted_pieces(const memory::Region& region) {
  std::vector<memory::Generation> pieces;
  if (region.first.was_granted) pieces.push_back(region.first.since);
  for (const auto& [address, piece] : region.attached) {
    if (piece.was_granted) pieces.push_back(piece.since);
  }
  return pieces;
}

}  // namespace

RegionTable::Impl::Revokers::iterator RegionTable::Impl::add_revoker(Revoker revoker) {
  const std::lock_guard lock(revokers_mutex_);
  return revokers_.insert(revokers_.end(), std::move(revoker));
}

void RegionTable::Impl::remove_revoker(Revokers::iterator revoker) {
  const std::lock_guard lock(revokers_mutex_);
  revokers_.erase(revoker);
}

void RegionTable::Impl::revoke(std::span<const memory::Generation> pieces) {
  if (pieces.empty()) return;
  const std::lock_guard lock(revokers_mutex_);
  for (const Revoker& revoker : revokers_) revoker(pieces);
}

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
  const auto withdrawn = regions_.extract(key);
  if (!withdrawn) return no_such_region(key);
  wait_for_pins(lock, key);
  lock.unlock();
  revoke(granted_pieces(withdrawn.mapped()));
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
  const auto detached = found->second.attached.extract(address);
  if (!detached) return fail(Status::not_found, "nothing is attached at {:#x}", address);
  wait_for_pins(lock, key);
  lock.unlock();
  if (detached.mapped().was_granted) revoke({&detached.mapped().since, 1});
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

Result<> RegionTable::Impl::change(RegionKey key, const std::function<void(Region&)>& change) {
  std::unique_lock lock(mutex_);
  const auto found = regions_.find(key);
  if (found == regions_.end()) return no_such_region(key);
  change(found->second);
  if (allows_direct_access(found->second)) return {};
  const std::vector<memory::Generation> pieces = granted_pieces(found->second);
  lock.unlock();
  revoke(pieces);
  return {};
}

Result<> RegionTable::Impl::count_writes(RegionKey key, Counter* counter) {
  counts_writes_ = true;
  return change(key, [&](Region& region) { region.writes = counter; });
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

std::optional<memory::Lease> RegionTable::Impl::lease(std::span<const RemoteRange> ranges,
                                                      memory::Rights needed,
                                                      memory::Generation admitted) {
  memory::Lease lease{std::unique_lock(mutex_), generation_};
  for (const RemoteRange& range : ranges) {
    const auto found = regions_.find(range.key);
    if (found == regions_.end()) return std::nullopt;
    Region& region = found->second;
    const Piece* piece = region.start_of(range.address, range.size, admitted);
    if (piece == nullptr || !region.rights.include(needed)) {
      return std::nullopt;
    }
    lease.guards.at(lease.memory.parts().size()) = region.guard;
    lease.memory.append({piece->place_of(range.address), range.size});
  }
  return lease;
}

memory::RegionLease RegionTable::Impl::lease_region(RegionKey key, memory::Rights needed) {
  std::unique_lock lock(mutex_);
  const auto found = regions_.find(key);
  const bool allows = found != regions_.end() && found->second.rights.include(needed);
  return {std::move(lock), allows ? &found->second : nullptr};
}

std::optional<std::pair<memory::Piece, memory::Rights>> RegionTable::Impl::grant(
    const RemoteRange& range) {
  const auto [lock, region] = lease_region(range.key, {});
  if (region == nullptr || !allows_direct_access(*region)) return std::nullopt;
  Piece* piece = region->piece_with(range.address, range.size);
  if (piece == nullptr) return std::nullopt;
  if (!std::exchange(piece->was_used, true) && region->pinning == Pinning::when_reused) {
    return std::nullopt;
  }
  piece->was_granted = true;
  return std::pair(*piece, region->rights);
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

Result<> RegionTable::pin(RegionKey key, Pinning pinning) {
  return impl_->change(key, [&](memory::Region& region) { region.pinning = pinning; });
}

Result<> RegionTable::guard_atomics(RegionKey key, SharedMemory& guard) {
  return impl_->change(key, [&](memory::Region& region) { region.guard = &guard; });
}

Result<> RegionTable::count_writes(RegionKey key, Counter* counter) {
  return impl_->count_writes(key, counter);
}

}  // namespace weft
