#pragma once

#include "core/msg/packet_queue.hpp"
#include "core/msg/transfer.hpp"
#include "core/peer/peer.hpp"

namespace weft::msg {

/// A peer, with what this layer keeps for it.
struct Correspondent : peer::Peer {
  Hook backlog;  ///< Linked while anything waits to be sent; nothing may then go round it.
  /// Control packets, and messages older than everything in `outgoing`.
  PacketQueue queued;
  List<Outgoing, &Outgoing::hook> outgoing;
  std::size_t outgoing_count = 0;
  Incoming* stream = nullptr;  ///< What its next fragment belongs to.
  bool is_full = false;        ///< It holds too much unmatched data, and has said so.
  bool told_full = false;      ///< We have said the same to it.
};

inline Correspondent& correspondent(peer::Peer& peer) { return static_cast<Correspondent&>(peer); }

}  // namespace weft::msg
