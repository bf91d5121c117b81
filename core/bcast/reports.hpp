#pragma once

#include <vector>

#include "core/bcast/packet.hpp"
#include "core/bcast/tree.hpp"

namespace weft::bcast {

/// What is true of a set of members.
struct Standing {
  Sequence consumed = 0;  ///< All have consumed the fragments before this one.
  bool lossy = false;     ///< One has lately lost a fragment.
  bool left = false;      ///< All have left the group.

  bool operator==(const Standing&) const = default;
};

/// The acknowledgements. Each edge cuts the tree in two, and each end tells the other the
/// standing of its own side. So every member knows the whole group's, whoever is root next, at
/// the price of one packet per neighbour for every half window.
class Reports {
 public:
  Reports(const Position& position, Network& network);

  void receive(Edge edge, const Packet& report);
  /// Tells the neighbours what has changed.
  void update(Standing own);

  /// Of all other members.
  const Standing& others() const { return others_; }
  bool has_left(Edge edge) const { return edges_[edge].heard.left; }
  /// Everyone has left, and the neighbours have been told so.
  bool finished() const { return own_.left && others_.left && !changed_; }

 private:
  struct EdgeState {
    Standing heard;
    Standing told;
  };

  Standing beyond(EdgeSet edges, Standing start) const;

  const Position& position_;
  Network& network_;
  std::vector<EdgeState> edges_;
  Standing own_;
  Standing others_;
  bool changed_ = false;
};

}  // namespace weft::bcast
