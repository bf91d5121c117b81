#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/bcast/packet.hpp"

namespace weft::bcast {

inline constexpr std::size_t fanout = 4;

/// A group's one spanning tree, whoever the root of a broadcast is. Each node's first member is
/// its leader. The leaders form a tree under member 0, and a node's other members one under
/// their leader.
class Tree {
 public:
  /// `nodes` holds each member's node identity. For `labels`, see GroupOptions.
  explicit Tree(std::span<const std::uint64_t> nodes, std::span<const Rank> labels = {});

  std::size_t size() const { return parents_.size(); }
  std::size_t node_count() const { return node_count_; }
  bool is_leader(Rank member) const { return leaders_[member]; }
  /// Member 0 is its own parent.
  Rank parent(Rank member) const { return parents_[member]; }
  Rank label(Rank member) const { return member < labels_.size() ? labels_[member] : member; }

 private:
  std::vector<Rank> labels_;
  std::vector<Rank> parents_;
  std::vector<bool> leaders_;
  std::size_t node_count_ = 0;
};

/// An index into Position::neighbours().
using Edge = std::uint8_t;
/// One bit for each Edge.
using EdgeSet = std::uint16_t;
static_assert(1 + 2 * fanout <= 16, "a parent, leaders below and members of the node must fit");

constexpr EdgeSet edge_bit(Edge edge) { return static_cast<EdgeSet>(1U << edge); }

struct Neighbour {
  Rank rank = 0;
  bool same_node = false;
};

/// One member's view of the tree. Its parent, if it has one, is on edge 0.
class Position {
 public:
  Position(std::shared_ptr<const Tree> tree, Rank self);

  const Tree& tree() const { return *tree_; }
  Rank self() const { return self_; }
  Rank label() const { return tree_->label(self_); }
  bool is_top() const { return self_ == 0; }
  /// Whether this member sends and receives multicast for its node.
  bool uses_multicast() const { return tree_->is_leader(self_) && tree_->node_count() > 1; }

  const std::vector<Neighbour>& neighbours() const { return neighbours_; }
  Edge edge_count() const { return static_cast<Edge>(neighbours_.size()); }
  EdgeSet all_edges() const { return edge_bit(edge_count()) - 1; }
  EdgeSet children() const { return is_top() ? all_edges() : all_edges() & ~edge_bit(0); }
  /// The edges that lead to other nodes.
  EdgeSet remote_edges() const { return remote_edges_; }

  std::optional<Edge> edge_to(Rank neighbour) const;
  /// The first step on the way to another member.
  Edge edge_towards(Rank member) const;

 private:
  std::shared_ptr<const Tree> tree_;
  Rank self_;
  std::vector<Neighbour> neighbours_;
  EdgeSet remote_edges_ = 0;
};

/// Where a member's state machines put their packets. Payloads are valid only during the call.
class Network {
 public:
  /// Unreliably, to all leaders. False if there is no room just now.
  virtual bool multicast(const Packet& packet) = 0;
  /// Reliably, to one neighbour. Packets may overtake each other.
  virtual void send(Edge edge, const Packet& packet) = 0;

  void send_to_each(EdgeSet edges, const Packet& packet) {
    for (Edge edge = 0; edges >> edge != 0; ++edge) {
      if ((edges & edge_bit(edge)) != 0) send(edge, packet);
    }
  }

 protected:
  ~Network() = default;
};

}  // namespace weft::bcast
