#pragma once

#include <cstddef>
#include <vector>

#include "core/bcast/packet.hpp"
#include "core/bcast/tree.hpp"

namespace weft::bcast {

/// How far a root may run ahead of the slowest member, in fragments. Part of the protocol.
inline constexpr Sequence window_size = 256;

struct Fragment {
  Sequence sequence = 0;
  std::vector<std::byte> bytes;  ///< Empty while the fragment is missing.
  Rank root = 0;
  bool last = false;
  bool from_this_node = false;
  bool multicast = false;  ///< It left ahead of its turn.
  bool repaired = false;
  EdgeSet came_by = 0;
  EdgeSet asked = 0;   ///< The neighbours that were asked for it.
  EdgeSet wanted = 0;  ///< The neighbours that wait for it.

  bool present() const { return !bytes.empty(); }
  Packet packet() const {
    return {.flags = {.last = last}, .sequence = sequence, .subject = root, .payload = bytes};
  }
};

/// A member's copy of the group's latest fragments.
///
/// A root sends fragment n only after every member has consumed fragment n - window_size. So
/// whoever learns that n exists may reuse that slot, and always has room for it.
class Window {
 public:
  Window() : slots_(window_size) {
    for (Sequence sequence = 0; sequence < window_size; ++sequence) {
      slots_[sequence].sequence = sequence;
    }
  }

  /// The application has had every fragment before this one.
  Sequence consumed() const { return consumed_; }
  /// The first missing fragment.
  Sequence received() const { return received_; }
  /// No fragment from here on can exist yet.
  Sequence limit() const { return consumed_ + window_size; }

  /// The slot of a fragment that exists; null if a later one has taken it.
  Fragment* slot(Sequence sequence) {
    Fragment& fragment = slots_[sequence % window_size];
    if (fragment.sequence < sequence) {
      fragment.bytes.clear();
      fragment = {.sequence = sequence, .bytes = std::move(fragment.bytes)};
    }
    return fragment.sequence == sequence ? &fragment : nullptr;
  }

  void fill(Fragment& fragment, const Packet& data) {
    fragment.bytes.assign(data.payload.begin(), data.payload.end());
    fragment.root = data.subject;
    fragment.last = data.flags.last;
    while (holds(received_)) ++received_;
  }

  /// The next fragment for the application, if it is here.
  const Fragment* front() const {
    return consumed_ < received_ ? &slots_[consumed_ % window_size] : nullptr;
  }
  void pop() { ++consumed_; }

 private:
  bool holds(Sequence sequence) const {
    const Fragment& fragment = slots_[sequence % window_size];
    return fragment.sequence == sequence && fragment.present();
  }

  std::vector<Fragment> slots_;
  Sequence consumed_ = 0;
  Sequence received_ = 0;
};

}  // namespace weft::bcast
