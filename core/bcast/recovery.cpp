#include "core/bcast/recovery.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace weft::bcast {
namespace {

/// After this many fragments without a loss, the fabric counts as lossless again.
constexpr Sequence loss_memory = 4 * window_size;

}  // namespace

void Recovery::learn(Sequence end, Rank holder, Time due) {
  if (end > known_) {
    known_ = end;
    holder_ = holder;
  }
  if (window_.received() < end) due_ = std::min(due_, due);
}

void Recovery::serve(Edge edge, const Packet& request) {
  const Sequence end = request.sequence + request.count;
  for (Sequence sequence = request.sequence; sequence < end; ++sequence) {
    Fragment* fragment = window_.slot(sequence);
    if (fragment == nullptr) continue;  // Everyone has consumed it since, the asker too.
    if (fragment->present()) {
      repair(edge_bit(edge), *fragment);
    } else {
      fragment->wanted |= edge_bit(edge);
    }
  }
  ask(request.sequence, end, request.subject);
}

void Recovery::filled(Fragment& fragment, bool by_repair) {
  repair(std::exchange(fragment.wanted, 0), fragment);
  fragment.repaired = by_repair;
  if (by_repair) {
    ++losses_;
    ++repaired_in_a_row_;
    last_loss_ = fragment.sequence;
  } else {
    if (!fragment.from_this_node) repaired_in_a_row_ = 0;
    if (fragment.sequence > last_loss_ + loss_memory) losses_ = 0;
  }
  if (window_.received() >= known_) due_ = never;
}

void Recovery::duplicated(Fragment& fragment) {
  repaired_in_a_row_ = 0;
  // It was only late.
  if (std::exchange(fragment.repaired, false) && losses_ > 0) --losses_;
}

void Recovery::advance(Time now) {
  if (now < due_) return;
  due_ = never;
  ask(window_.received(), known_, holder_);
}

void Recovery::ask(Sequence first, Sequence end, Rank holder) {
  if (holder == position_.self()) return;
  const Edge edge = position_.edge_towards(holder);
  Packet request{.kind = Kind::request, .subject = holder};
  const auto flush = [&] {
    if (request.count > 0) network_.send(edge, request);
    request.count = 0;
  };
  for (Sequence sequence = first; sequence < end; ++sequence) {
    Fragment* fragment = window_.slot(sequence);
    if (fragment == nullptr || fragment->present() || (fragment->asked & edge_bit(edge)) != 0) {
      flush();
      continue;
    }
    fragment->asked |= edge_bit(edge);
    if (request.count++ == 0) request.sequence = sequence;
  }
  flush();
}

void Recovery::repair(EdgeSet edges, const Fragment& fragment) {
  if (edges == 0) return;
  Packet packet = fragment.packet();
  packet.flags.repair = true;
  network_.send_to_each(edges, packet);
  repairs_ += std::popcount(edges);
}

}  // namespace weft::bcast
