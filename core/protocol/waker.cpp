#include "core/protocol/waker.hpp"

namespace weft::protocol {
namespace {

constexpr Duration first_patience = std::chrono::microseconds(100);
constexpr Duration last_patience = std::chrono::milliseconds(8);

}  // namespace

void Waker::tick(Time now) {
  if (awaited_.empty() || now < next_scan_) return;
  std::size_t count = 0;
  for (auto next = awaited_.begin(); next != awaited_.end(); ++count) {
    Accesses& accesses = *next++;
    Partner& peer = accesses.peer;
    const std::uint64_t traffic = peer.sent.bytes + peer.frames;
    if (accesses.unanswered == 0) {
      accesses.awaited.unlink();
    } else if (std::exchange(accesses.traffic, traffic) != traffic ||
               accesses.patience == Duration{}) {
      accesses.patience = first_patience;
      accesses.wake_at = now + first_patience;
    } else if (now >= accesses.wake_at) {
      transport_.wake_peer(peer);
      accesses.patience *= 4;
      accesses.wake_at = accesses.patience < last_patience ? now + accesses.patience : never;
    }
  }
  // Keeps the scan to a small share of the time however many peers are awaited.
  next_scan_ = now + std::chrono::microseconds(10 + count / 4);
}

Time Waker::deadline() const {
  Time earliest = never;
  for (const Accesses& accesses : awaited_) {
    if (accesses.unanswered == 0) continue;
    earliest = std::min(earliest, accesses.patience == Duration{} ? Time{} : accesses.wake_at);
  }
  return std::max(earliest, next_scan_);
}

}  // namespace weft::protocol
