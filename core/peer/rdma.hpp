#pragma once

#include <boost/container/static_vector.hpp>

#include "core/memory/rail_keys.hpp"
#include "core/memory/remote_buffer.hpp"
#include "core/peer/connector.hpp"

namespace weft::peer {

/// One transfer's RDMA requests.
struct RdmaState {
  /// The part that one connection has yet to start on.
  struct Stripe {
    std::uint32_t connection;
    std::uint64_t next;
    std::uint64_t end;
  };

  memory::RailKeys keys;
  boost::container::static_vector<Stripe, memory::max_stripes> stripes;
  std::uint32_t in_flight = 0;
};

/// Moves buffers by RDMA, large ones in stripes over the rails that reach the peer.
class Rdma {
 public:
  struct Request {
    lane::RdmaKind kind;
    std::span<std::byte> local;
    const memory::RemoteBuffer& remote;
    std::uint32_t token;  ///< Comes back in the Events, once for each of RdmaState::in_flight.
  };
  enum class Progress : std::uint8_t {
    started,     ///< On all of it.
    waiting,     ///< For room, or for a connection that is being made. Call again.
    impossible,  ///< The bytes must go in packets, once the requests in flight have ended.
  };

  Rdma(lane::RailSet& rails, Connector& connector) : rails_(rails), connector_(connector) {}

  /// Lets the peer read the bytes while `keys` lasts, if it can.
  memory::RemoteBuffer expose(Peer& peer, ByteView bytes, memory::RailKeys& keys);
  /// For a buffer that the peer has exposed. It waits briefly for a connection.
  Progress fetch(Peer& peer, const Request& request, RdmaState& state);

  /// Whether there is a connection on which `remote` has a key.
  static bool reaches(const Peer& peer, const memory::RemoteBuffer& remote);
  /// Whether a region of this size should have a key for a stripe, and has none.
  static bool lacks_stripe_key(const Peer& peer, const memory::RemoteBuffer& remote,
                               std::size_t size);
  /// For a pinned region. What is short, or cannot be registered, passes through the lane's
  /// buffers.
  Progress access(Peer& peer, const Request& request, RdmaState& state);

  /// Pins a region on the rails that the peer would use. Its means is `none` if that fails.
  memory::RemoteBuffer expose_region(const Peer& peer, ByteView bytes, memory::Use use,
                                     memory::RailKeys& keys);
  /// An HCA acknowledges a write before it is in memory. What comes later through the same device
  /// stays behind it, but what comes through another may not.
  bool needs_flush();

 private:
  const memory::Registration* pin(unsigned rail, ByteView bytes, memory::Use use,
                                  memory::RailKeys& keys);
  Progress await_connection(Peer& peer);
  bool plan(Peer& peer, const Request& request, RdmaState& state);
  Progress start(Peer& peer, const Request& request, RdmaState& state);

  lane::RailSet& rails_;
  Connector& connector_;
};

}  // namespace weft::peer
