#pragma once

#include "core/peer/connection_table.hpp"
#include "core/peer/lane_channel.hpp"
#include "core/peer/path_manager.hpp"

namespace weft::peer {

/// Makes connections through the CM, with one function for each of its events.
///
/// The CM's messages take whichever path the peer's datagrams take. The connection's own path is
/// in their private data. For XRC, the first peer on a node creates the receive QP, and later ones
/// are given its number and open it before they accept. Each replies with the number of its SRQ.
class Handshake {
 public:
  Handshake(LaneChannel& cm, lane::RailSet& rails, ConnectionTable& connections, PeerTable& peers,
            const PathManager& paths, Statistics& statistics);

  /// Starts to accept connections on the lanes that `self` offers.
  Result<> listen(const lane::EndpointAddress& self);
  void stop_accepting() { accepting_ = false; }

  /// False if it must wait for another connection to the same node.
  bool connect(Peer& peer, Time now);
  /// `place` counts a peer's stripes from 0.
  void connect_stripe(Peer& peer, Path path, std::size_t place, Time now);
  void on_message(Peer& peer, ByteView message, Time now);
  /// A sign that the peer is established stands in for a lost RTU.
  void on_data(Connection& connection, Time now);
  void tick(Time now);
  Time deadline() const { return cm_.next_deadline(); }

 private:
  /// The private data of requests, replies and rejections.
  struct Terms {
    enum class Refusal : std::uint32_t { none, later, full, lossy };

    std::uint32_t serial = 0;
    std::uint32_t label = 0;
    verbs::QpNumber target{};
    std::uint32_t xrc_queue = 0;
    Refusal refusal = Refusal::none;
    Path path{};             ///< As the requester sees it.
    std::uint8_t mtu = 0;    ///< An ibv_mtu: the requester's, and in the reply what both use.
    std::uint8_t reads = 0;  ///< The most in flight; likewise.
  };
  static_assert(sizeof(Terms) == 24);

  static Terms terms_of(const Connection& connection);
  void request(Connection& connection, Trunk& trunk, Service service, Time now);
  void give_up(Connection& connection, const Error& why, Time now);
  Result<> activate(verbs::QueuePair& queue_pair, const Connection& connection,
                    const Terms& agreed) const;
  void handle_events(Time now);
  void on_resolved(Connection& connection, Time now);
  void on_request(cm::Id id, const Terms& asked, Time now);
  static void refuse(cm::Id& request, Terms::Refusal refusal);
  Result<Terms> prepare_to_accept(Connection& connection, const Terms& asked, Time now);
  void on_response(Connection& connection, const Terms& terms, Time now);
  void on_established(Connection& connection);
  void on_rejected(Connection& connection, const Terms& terms, Time now);

  LaneChannel& cm_;
  lane::RailSet& rails_;
  ConnectionTable& connections_;
  PeerTable& peers_;
  const PathManager& paths_;
  Statistics& statistics_;
  std::vector<cm::Id> listeners_;
  std::uint32_t last_serial_ = 0;
  bool accepting_ = true;
};

}  // namespace weft::peer
