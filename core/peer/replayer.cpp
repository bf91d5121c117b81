#include "core/peer/replayer.hpp"

#include "core/base/log.hpp"
#include "core/peer/connection.hpp"

namespace weft::peer {
namespace {

using Code = lane::Signal::Code;

constexpr Duration idle_log_life = std::chrono::seconds(5);

std::uint64_t count_received(const Peer& peer) {
  const Connections& connections = peer.connections;
  return (connections.inbound != nullptr ? connections.inbound->link.received
                                         : connections.received)
      .value;
}

lane::FrameNumber count_in(const lane::Signal& signal) {
  return {static_cast<std::uint32_t>(signal.value)};
}

}  // namespace

// The message waits for the answer: if none comes, the connection was not what failed.
void Replayer::on_connection_lost(Peer& peer, std::uint32_t serial, std::string_view cause) {
  Replay& replay = peer.recovery.replay;
  if (peer.failed() || (replay.log().empty() && cause.empty())) return;
  if (!cause.empty()) peer.recovery.cause = cause;
  if (replay.on_connection_lost(serial))
    ud_.signal(*peer.reach.flow, {Code::resume_request, serial});
}

void Replayer::on_writes_lost(Peer& peer, std::uint32_t serial) {
  if (peer.failed()) return;
  ++peer.recovery.unsevered;
  ud_.signal(*peer.reach.flow, {Code::sever, serial});
}

void Replayer::on_signal(Peer& peer, const lane::Signal& signal) {
  lane::UdFlow& flow = *peer.reach.flow;
  if (signal.code == Code::count_request) {
    const Connection* inbound = peer.connections.inbound;
    const std::uint32_t window =
        inbound != nullptr ? inbound->link.account.window : lane::Credits::first_window;
    ud_.hint(flow, {Code::count, window, count_received(peer)});
  } else if (signal.code == Code::resume_request) {
    ud_.signal(flow, {Code::resume, signal.subject, count_received(peer)});
  } else if (signal.code == Code::sever) {
    ud_.signal(flow, {Code::severed, signal.subject});
  } else if (signal.code == Code::severed) {
    peer.recovery.unsevered -= peer.recovery.unsevered != 0 ? 1 : 0;
  } else if (signal.code == Code::resume) {
    resume(peer, signal);
  } else if (!peer.recovery.replay.on_count(count_in(signal))) {
    refuse(peer);
  } else if (peer.connections.link != nullptr) {
    peer.connections.link->window = signal.subject;
  }
}

void Replayer::resume(Peer& peer, const lane::Signal& signal) {
  const auto frames = peer.recovery.replay.on_final_count(signal.subject, count_in(signal));
  if (!frames) return refuse(peer);
  report_.replayed_frames += *frames;
  if (*frames != 0) replaying_.push_back(&peer);
  peers_.choose_outlet(peer);
  if (peer.recovery.cause.empty()) return;
  fall_back("replay", fmt::format("a connection to {} broke, and what it had not delivered is sent "
                                  "again: {}. If this recurs, see the kernel log, and run `weft "
                                  "doctor` on both nodes",
                                  peers_.name_of(peer), std::exchange(peer.recovery.cause, {})));
}

void Replayer::refuse(Peer& peer) {
  peers_.fail(peer, Status::protocol_error,
              "it counted frames that were never sent; look for memory corruption in it");
  peers_.explain(peer);
}

void Replayer::abandon(Peer& peer) {
  peer.recovery.replay.abandon();
  std::erase(replaying_, &peer);
}

bool Replayer::progress() {
  bool sent = false;
  std::erase_if(replaying_, [&](Peer* peer) {
    Replay& replay = peer->recovery.replay;
    lane::UdFlow& flow = *peer->reach.flow;
    while (replay.holds()) {
      const lane::Frame room = ud_.reserve(flow);
      if (room.empty()) return false;
      const Replay::Piece piece = replay.next_piece(room);
      piece.is_last ? ud_.commit(flow, piece.size) : ud_.commit_piece(flow, piece.size);
      sent = true;
    }
    peers_.choose_outlet(*peer);
    return true;
  });
  return sent;
}

void Replayer::ask_for_buffers() {
  for (const auto& peer : peers_.all()) {
    if (peer->recovery.replay.log().buffers() != 0)
      ud_.hint(*peer->reach.flow, {Code::count_request});
  }
}

// A connection that is in use asks by itself.
void Replayer::ask_idle_peers(Time now) {
  for (const auto& peer : peers_.all()) {
    const Connection* outbound = peer->connections.outbound;
    if (outbound != nullptr && !outbound->link.log->empty() &&
        now >= outbound->idle_since + idle_log_life) {
      ud_.hint(*peer->reach.flow, {Code::count_request});
    }
  }
}

}  // namespace weft::peer
