#pragma once

#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <queue>
#include <vector>

#include "core/lane/address.hpp"

namespace weft {

/// Addresses by index, and indexes by endpoint id. The hash chains run through the entries, which
/// keeps an entry near 80 bytes where a node-based map would need 130.
class AddressTable::Impl {
 public:
  using Observer = std::function<void(PeerId removed, std::uint64_t endpoint)>;
  using Observers = std::list<Observer>;

  Result<PeerId> insert(const lane::EndpointAddress& address);
  Result<> remove(PeerId peer);
  std::optional<lane::EndpointAddress> lookup(PeerId peer) const;
  std::vector<lane::EndpointAddress> all() const;
  PeerId find(std::uint64_t endpoint) const;

  /// The observer is called after each removal, before the index is reused. It may use the table.
  Observers::iterator observe(Observer observer);
  void stop_observing(Observers::iterator observer);

 private:
  static constexpr std::uint32_t no_entry = ~0U;
  struct Entry {
    lane::EndpointAddress address;  // Endpoint 0 marks a free entry.
    std::uint32_t next = no_entry;
  };

  bool holds(PeerId peer) const {
    return peer < entries_.size() && entries_[peer].address.endpoint != 0;
  }
  std::size_t chain_of(std::uint64_t endpoint) const {
    return (endpoint * 0x9e3779b97f4a7c15 >> 32) & (chains_.size() - 1);
  }
  void link(std::uint32_t index);

  mutable std::mutex mutex_;
  std::deque<Entry> entries_;
  std::vector<std::uint32_t> chains_ = std::vector<std::uint32_t>(16, no_entry);
  std::priority_queue<std::uint32_t, std::vector<std::uint32_t>, std::greater<>> free_;
  std::mutex observers_mutex_;
  Observers observers_;
};

}  // namespace weft
