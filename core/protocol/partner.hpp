#pragma once

#include "core/peer/peer.hpp"
#include "core/protocol/accesses.hpp"
#include "core/protocol/packet_queue.hpp"

namespace weft::protocol {

/// A peer, with what this layer keeps for it.
struct Partner : peer::Peer {
  Hook backlog;  ///< Linked while anything waits to be sent; nothing may then go round it.
  /// Control packets, and messages older than everything in `outgoing`.
  PacketQueue queued;
  List<Outgoing, &Outgoing::hook> outgoing;
  std::size_t outgoing_count = 0;
  List<Incoming, &Incoming::hook> waiting_reads;
  Hook reader;                   ///< Linked while that has any.
  Incoming* stream = nullptr;    ///< What its next fragment belongs to.
  bool is_full = false;          ///< It holds too much unmatched data, and has said so.
  bool told_full = false;        ///< We have said the same to it.
  std::uint32_t unexpected = 0;  ///< Its messages that wait for a receive.
  std::uint32_t frames = 0;      ///< Counts those that held more than plain messages.
  std::unique_ptr<Accesses> accesses;

  Accesses& use_accesses() {
    if (!accesses) accesses = std::make_unique<Accesses>(*this);
    return *accesses;
  }
};

inline Partner& partner(peer::Peer& peer) { return static_cast<Partner&>(peer); }

}  // namespace weft::protocol
