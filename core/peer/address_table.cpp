#include "core/peer/address_table.hpp"

#include "core/base/error.hpp"

namespace weft {

void AddressTable::Impl::link(std::uint32_t index) {
  Entry& entry = entries_[index];
  entry.next = std::exchange(chains_[chain_of(entry.address.endpoint)], index);
}

Result<PeerId> AddressTable::Impl::insert(const lane::EndpointAddress& address) {
  const std::lock_guard lock(mutex_);
  if (!free_.empty()) {
    const std::uint32_t index = free_.top();
    free_.pop();
    entries_[index].address = address;
    link(index);
    return index;
  }
  if (entries_.size() == no_entry) return fail(Status::no_resources, "the address table is full");
  if (entries_.size() == 2 * chains_.size()) {
    chains_ = std::vector<std::uint32_t>(entries_.size(), no_entry);
    for (std::uint32_t index = 0; index < entries_.size(); ++index) {
      if (holds(index)) link(index);
    }
  }
  entries_.push_back({address});
  link(entries_.size() - 1);
  return entries_.size() - 1;
}

Result<> AddressTable::Impl::remove(PeerId peer) {
  const std::lock_guard observing(observers_mutex_);
  std::unique_lock lock(mutex_);
  if (!holds(peer)) return fail(Status::not_found, "the address table has no peer {}", peer);
  const std::uint64_t endpoint = std::exchange(entries_[peer].address.endpoint, 0);
  std::uint32_t* link = &chains_[chain_of(endpoint)];
  while (*link != peer) link = &entries_[*link].next;
  *link = entries_[peer].next;
  lock.unlock();
  for (const Observer& observer : observers_) observer(peer, endpoint);
  // Only now: an endpoint that still knew the index would send the next peer's messages here.
  lock.lock();
  free_.push(peer);
  return {};
}

std::optional<lane::EndpointAddress> AddressTable::Impl::lookup(PeerId peer) const {
  const std::lock_guard lock(mutex_);
  if (!holds(peer)) return std::nullopt;
  return entries_[peer].address;
}

std::vector<lane::EndpointAddress> AddressTable::Impl::all() const {
  const std::lock_guard lock(mutex_);
  std::vector<lane::EndpointAddress> addresses;
  for (PeerId peer = 0; peer < entries_.size(); ++peer) {
    if (holds(peer)) addresses.push_back(entries_[peer].address);
  }
  return addresses;
}

PeerId AddressTable::Impl::find(std::uint64_t endpoint) const {
  const std::lock_guard lock(mutex_);
  for (std::uint32_t index = chains_[chain_of(endpoint)]; index != no_entry;
       index = entries_[index].next) {
    if (entries_[index].address.endpoint == endpoint) return index;
  }
  return any_peer;
}

AddressTable::Impl::Observers::iterator AddressTable::Impl::observe(Observer observer) {
  const std::lock_guard lock(observers_mutex_);
  return observers_.insert(observers_.end(), std::move(observer));
}

void AddressTable::Impl::stop_observing(Observers::iterator observer) {
  const std::lock_guard lock(observers_mutex_);
  observers_.erase(observer);
}

AddressTable::AddressTable() : impl_(std::make_unique<Impl>()) {}
AddressTable::~AddressTable() = default;

Result<PeerId> AddressTable::insert(const Address& address) {
  const auto decoded = lane::decode(address);
  if (!decoded) return fail(decoded);
  return impl_->insert(*decoded);
}

Result<> AddressTable::remove(PeerId peer) { return impl_->remove(peer); }

std::optional<Address> AddressTable::lookup(PeerId peer) const {
  const auto found = impl_->lookup(peer);
  if (!found) return std::nullopt;
  return lane::encode(*found);
}

}  // namespace weft
