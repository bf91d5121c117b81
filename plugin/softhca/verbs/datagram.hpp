// Unreliable datagrams, and the faults of the network that carries them.
#pragma once

#include <map>

#include "plugin/softhca/verbs/objects.hpp"

namespace weft::soft {

struct Datagram {
  std::uint32_t source_queue_pair;
  std::uint32_t qkey;
  std::uint32_t immediate;
  std::uint16_t pkey;
  bool has_immediate;
  bool solicited;
};

struct Recipient {
  std::uint16_t port;
  std::uint32_t queue_pair;
};

/// A datagram that the network holds back, so that later ones overtake it.
struct HeldDatagram {
  Datagram datagram;
  Path path;
  Recipient recipient;
  std::vector<std::byte> payload;
};

struct Group {
  std::vector<Recipient> recipients;
  std::vector<std::uint16_t> member_ports;  ///< Send-only ones too.
  std::uint32_t qkey = 0;
};

/// The groups that this process has sent to since anyone last joined, left, attached or detached.
struct GroupCache {
  std::uint32_t version = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Group> groups;
};

void send_datagram(Driver& driver, const QueuePair& sender, const ibv_send_wr& request,
                   const Path& path, const Segments& payload);

/// Delivers the held datagrams that are due at `time`. Returns when the next one is.
Nanoseconds release_held_datagrams(Driver& driver, Nanoseconds time);

}  // namespace weft::soft
