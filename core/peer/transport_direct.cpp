// Lets large buffers move without being copied into frames.
#include "core/base/log.hpp"
#include "core/peer/transport.hpp"

namespace weft::peer {
namespace {

bool pin(lane::Hca& hca, ByteView bytes, verbs::Use use, verbs::Registration& registration) {
  if (!hca.cache().pays_to_register(bytes.size())) return false;
  const Result<> pinned =
      verbs::move_into(registration, hca.cache().acquire(bytes.data(), bytes.size(), use));
  if (pinned) return true;
  fall_back("registration",
            "some large messages are copied instead of moved by RDMA: " + pinned.error().message);
  return false;
}

}  // namespace

Exposure Transport::expose(Peer& peer, ByteView bytes, verbs::Registration& registration) {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  if (peer.path == Path::shm && settings_.single_copy) {
    return {.address = address, .means = Exposure::Means::process_memory};
  }
  if (!peer.connection_lane) return {};
  // The peer reads through the connection on which it sends to us.
  if (peer.inbound == nullptr) {
    connector_->want(peer);
    return {};
  }
  if (!pin(*hca_, bytes, verbs::Use::source, registration)) return {};
  return {address, registration.remote_key(), Exposure::Means::rdma};
}

bool Transport::can_read(const Peer& peer) {
  return !peer.failed() && peer.outbound != nullptr && peer.outbound->route.may_read();
}

bool Transport::prepare_read(Peer& peer, ByteView bytes, verbs::Registration& registration) {
  return can_read(peer) && pin(*hca_, bytes, verbs::Use::destination, registration);
}

bool Transport::claim_own_ticket(std::uint32_t ticket) {
  return ticket != 0 && shm_->claim_own_ticket(ticket);
}

bool Transport::claim_peers_ticket(Peer& peer, std::uint32_t ticket) {
  return peer.can_copy() && lane::ShmLane::claim_ticket(*peer.shm->segment, ticket);
}

}  // namespace weft::peer
