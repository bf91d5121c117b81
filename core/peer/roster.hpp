#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/peer/address_table.hpp"
#include "core/peer/peer.hpp"

namespace weft::peer {

/// The peers that an endpoint has used: how to find them, their traffic, and their failures.
class Roster {
 public:
  /// Lets the layer above keep its own state in each peer.
  using Factory = std::function<std::unique_ptr<Peer>()>;

  Roster(AddressTable::Impl& table, Factory factory, Statistics& statistics)
      : table_(table), factory_(std::move(factory)), statistics_(statistics) {}

  /// Null if the id has not been used yet.
  Peer* known(PeerId id) const { return id < ids_used_ ? by_id_[id] : nullptr; }
  /// Null if the table has no such id.
  Peer* get(PeerId id) {
    Peer* peer = known(id);
    return peer != nullptr ? peer : resolve(id);
  }
  Peer& get(const lane::EndpointAddress& address);
  Peer* find(std::uint64_t endpoint) const;
  PeerId id_of(Peer& peer) {
    if (peer.id == any_peer) [[unlikely]]
      peer.id = table_.find(peer.address.endpoint);
    return peer.id;
  }
  void forget(PeerId id, std::uint64_t endpoint);
  const std::vector<std::unique_ptr<Peer>>& all() const { return peers_; }

  void set_path(Peer& peer, Path path);
  /// Counts bytes that the peer took from our memory by itself.
  void count_fetched(Peer& peer, std::uint64_t bytes);
  /// Brings the statistics' lanes and peers up to date.
  void update_statistics();

  /// Stops all sending to the peer. The first reason stands.
  void fail(Peer& peer, Status fate, std::string_view reason);
  /// Logs why the peer failed, once, and gives the status for its operations.
  Status explain(Peer& peer);
  void set_explaining(bool on) { explaining_ = on; }
  void set_names(std::function<std::string(PeerId)> names) { names_ = std::move(names); }
  /// Peers whose lanes and operations have yet to be cleared.
  std::vector<Peer*>& newly_failed() { return newly_failed_; }

 private:
  Peer* resolve(PeerId id);
  std::string name_of(Peer& peer);
  Traffic& total_of(const Peer& peer, Path path);
  void account(Peer& peer);

  std::vector<Peer*> by_id_;
  std::size_t ids_used_ = 0;  // Its size, which the fast path should not have to compute.
  AddressTable::Impl& table_;
  Factory factory_;
  Statistics& statistics_;
  bool explaining_ = true;
  std::function<std::string(PeerId)> names_;
  std::vector<std::unique_ptr<Peer>> peers_;
  std::unordered_map<std::uint64_t, Peer*> by_endpoint_;
  std::vector<Peer*> newly_failed_;
};

}  // namespace weft::peer
