// Sending frames, sleeping and closing.
#include "core/peer/transport.hpp"

namespace weft::peer {
namespace {

constexpr Duration closing_patience = std::chrono::seconds(30);
/// A goodbye only spares the peer a wait, and the peer may have gone itself.
constexpr Duration goodbye_patience = std::chrono::seconds(1);

}  // namespace

lane::Frame Transport::reserve(Peer& peer, std::size_t wanted, std::size_t lead) {
  if (!peer.started) [[unlikely]]
    start(peer);
  switch (peer.path) {
    case Path::shm:
      return shm_->reserve(*peer.shm, wanted, lead);
    case Path::connection:
      return connected_->reserve(*peer.link, wanted);
    case Path::ud:
      return ud_->reserve(*peer.flow);
    case Path::self:
      return self_.reserve(wanted);
    case Path::none:
      break;
  }
  if (peer.connection_lane && !peer.may_use_ud && !peer.failed()) connector_->want(peer);
  return {};
}

void Transport::commit(Peer& peer, std::size_t size) {
  switch (peer.path) {
    case Path::shm:
      return shm_->commit(*peer.shm, size);
    case Path::connection:
      return connected_->commit(*peer.link, size);
    case Path::ud:
      ud_->commit(*peer.flow, size);
      if (--peer.datagrams_until_busy == 0) connector_->want(peer);
      return;
    case Path::self:
      return self_.commit(size);
    case Path::none:
      return;
  }
}

std::vector<int> Transport::descriptors() const {
  std::vector<int> descriptors;
  if (shm_) descriptors.push_back(shm_->descriptor());
  if (hca_) descriptors.push_back(hca_->descriptor());
  return descriptors;
}

Time Transport::prepare_sleep(Time now) {
  Time deadline = roster_.all().empty() ? never : next_housekeeping_;
  if (shm_) deadline = std::min(deadline, shm_->prepare_sleep(now));
  if (polled_hca_ != nullptr) {
    deadline = std::min({deadline, hca_->prepare_sleep(now), connector_->deadline(now)});
  }
  const bool has_events = (shm_ && !shm_->events().empty()) || !roster_.newly_failed().empty() ||
                          (polled_hca_ != nullptr && !connected_->events().breakages.empty());
  return has_events ? now : deadline;
}

void Transport::wake() {
  if (shm_) shm_->wake();
}

void Transport::begin_close() {
  patience_ = std::min(patience_, closing_patience);
  next_housekeeping_ = std::min(next_housekeeping_, Clock::now() + housekeeping_period());
}

bool Transport::all_acknowledged() const {
  return std::all_of(roster_.all().begin(), roster_.all().end(), [](const auto& peer) {
    return peer->flow == nullptr || peer->flow->acknowledged();
  });
}

// Connections close in order first, so that no XRC sender is left aiming at our SRQ. The goodbye
// also carries our last acknowledgement, which is why it is itself repeated.
bool Transport::close_step(Time now, bool owes) {
  if (owes && !connections_closing_) return false;
  if (polled_hca_ == nullptr) return true;
  if (goodbye_deadline_ != never) return now >= goodbye_deadline_ || all_acknowledged();
  if (!std::exchange(connections_closing_, true)) connector_->close_all();
  if (!connector_->all_closed() || !all_acknowledged()) return false;
  for (const auto& peer : roster_.all()) {
    if (peer->flow != nullptr && peer->flow->introduced) {
      ud_->signal(*peer->flow, {lane::Signal::Code::goodbye});
    }
  }
  goodbye_deadline_ = now + goodbye_patience;
  return false;
}

}  // namespace weft::peer
