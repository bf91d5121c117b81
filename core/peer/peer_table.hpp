#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/peer/address_table.hpp"
#include "core/peer/peer.hpp"
#include "weft/rails.hpp"

namespace weft::peer {

/// The peers that an endpoint has used: how to find them, their traffic, and their failures.
class PeerTable {
 public:
  /// Lets the layer above keep its own state in each peer.
  using Factory = std::function<std::unique_ptr<Peer>()>;

  PeerTable(AddressTable::Impl& table, Factory factory, const Settings& settings,
            Statistics& statistics)
      : table_(table), factory_(std::move(factory)), settings_(settings), statistics_(statistics) {}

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
  std::string name_of(Peer& peer);
  /// The id has left the address table.
  void on_removed(PeerId id, std::uint64_t endpoint);
  const std::vector<std::unique_ptr<Peer>>& all() const { return peers_; }

  void set_outlet(Peer& peer, Outlet outlet);
  /// The same for a peer on the network, from the state of its connection and its replay.
  void choose_outlet(Peer& peer);
  /// Books what was sent so far to the present lane and rail. Call it before either changes.
  void account(Peer& peer);
  /// Counts bytes that the peer took from our memory by itself.
  void count_fetched(Peer& peer, std::uint64_t bytes);
  void count_rails_in(RailReport& report) { rails_ = &report; }
  /// Brings the statistics' lanes and peers up to date.
  void update_statistics();

  /// Stops all sending to the peer. The first reason stands.
  void fail(Peer& peer, Status status, std::string_view reason);
  /// Logs why the peer failed, once, and gives the status for its operations.
  Status explain(Peer& peer);
  void set_explaining(bool on) { explaining_ = on; }
  void set_names(std::function<std::string(PeerId)> names) { names_ = std::move(names); }
  /// Peers whose lanes and operations have yet to be cleared.
  std::vector<Peer*>& newly_failed() { return newly_failed_; }

  /// Whether the peer has failed, and the application can no longer name it.
  bool has_departed(Peer& peer) {
    return peer.failed() && newly_failed_.empty() && id_of(peer) == any_peer;
  }
  /// Frees the departed peers that `release` agrees to. A late packet of one must not make it a
  /// new peer, so the last few thousand are remembered, and come back as failed.
  void free_departed(const std::function<bool(Peer&)>& release);

 private:
  Peer* resolve(PeerId id);
  Traffic& total_of(const Peer& peer, Outlet outlet);
  static PeerStatistics statistics_of(const Peer& peer);

  std::vector<Peer*> by_id_;
  std::size_t ids_used_ = 0;  // Its size, which the fast path should not have to compute.
  AddressTable::Impl& table_;
  Factory factory_;
  const Settings& settings_;
  Statistics& statistics_;
  RailReport* rails_ = nullptr;
  bool explaining_ = true;
  std::function<std::string(PeerId)> names_;
  std::vector<std::unique_ptr<Peer>> peers_;
  std::unordered_map<std::uint64_t, Peer*> by_endpoint_;
  std::vector<Peer*> newly_failed_;
  std::vector<std::uint64_t> freed_;
  std::size_t freed_count_ = 0;
  std::vector<PeerStatistics> freed_statistics_;
};

}  // namespace weft::peer
