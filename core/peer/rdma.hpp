#pragma once

#include "core/memory/rail_keys.hpp"
#include "core/memory/remote_buffer.hpp"
#include "core/peer/connector.hpp"

namespace weft::peer {

/// One transfer's RDMA reads.
struct RdmaRead {
  /// The part that one connection has yet to start on.
  struct Stripe {
    std::uint32_t connection;
    std::uint64_t next;
    std::uint64_t end;
  };

  memory::RailKeys keys;
  std::vector<Stripe> stripes;
  std::uint32_t in_flight = 0;
  bool is_planned = false;
};

/// Moves large buffers by RDMA read, in stripes over the rails that reach the peer.
class Rdma {
 public:
  struct Request {
    std::span<std::byte> into;
    const memory::RemoteBuffer& from;
    std::uint32_t token;  ///< Comes back in Events::reads, once for each of RdmaRead::in_flight.
  };
  enum class Progress : std::uint8_t {
    started,     ///< On all of it.
    waiting,     ///< For room, or for a connection that is being made. Call again.
    impossible,  ///< The bytes must come in packets, once the reads in flight have ended.
  };

  Rdma(lane::RailSet& rails, Connector& connector) : rails_(rails), connector_(connector) {}

  /// Lets the peer read the bytes while `keys` lasts, if it can.
  memory::RemoteBuffer expose(Peer& peer, ByteView bytes, memory::RailKeys& keys);
  Progress read(Peer& peer, const Request& request, RdmaRead& state);

 private:
  const memory::Registration* pin(unsigned rail, ByteView bytes, memory::Use use,
                                  memory::RailKeys& keys);
  Progress await_connection(Peer& peer);
  bool plan(Peer& peer, const Request& request, RdmaRead& state);

  lane::RailSet& rails_;
  Connector& connector_;
};

}  // namespace weft::peer
