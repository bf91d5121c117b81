#pragma once

#include <cstdint>

#include "core/base/clock.hpp"
#include "core/bcast/window.hpp"

namespace weft::bcast {

/// A leader's way to the fragments that multicast did not bring.
///
/// Whatever shows that a fragment exists also names a leader that holds it. The request goes one
/// edge towards that holder. A neighbour that lacks the fragment too asks further, and passes it
/// back when it comes. Edges are reliable, so nothing is asked twice, and a leader never serves
/// more than its neighbours.
class Recovery {
 public:
  Recovery(const Position& position, Window& window, Network& network)
      : position_(position), window_(window), network_(network) {}

  /// `holder` has every fragment before `end`. Those still missing at `due` are asked for.
  void learn(Sequence end, Rank holder, Time due);
  /// Asks at once for those that are missing. `holder` answers when it has them.
  void ask(Sequence first, Sequence end, Rank holder);
  void serve(Edge edge, const Packet& request);
  /// A missing fragment has come, by whatever way.
  void filled(Fragment& fragment, bool by_repair);
  /// Multicast has brought a fragment that was already here.
  void duplicated(Fragment& fragment);

  void advance(Time now);
  Time deadline() const { return due_; }

  /// Every fragment before this one is known to exist.
  Sequence known() const { return known_; }
  bool lossy() const { return losses_ > 0; }
  /// Fragments sent to neighbours that asked for them.
  std::uint64_t repairs() const { return repairs_; }
  /// How many fragments in a row came only as repairs.
  Sequence repaired_in_a_row() const { return repaired_in_a_row_; }

 private:
  void repair(EdgeSet edges, const Fragment& fragment);

  const Position& position_;
  Window& window_;
  Network& network_;
  Sequence known_ = 0;
  Rank holder_ = 0;
  Time due_ = never;
  std::uint64_t losses_ = 0;
  Sequence last_loss_ = 0;
  Sequence repaired_in_a_row_ = 0;
  std::uint64_t repairs_ = 0;
};

}  // namespace weft::bcast
