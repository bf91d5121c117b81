#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/coll/layout.hpp"
#include "core/coll/node_segment.hpp"
#include "core/coll/tree.hpp"
#include "weft/shared_memory.hpp"

namespace weft::coll {

using Bytes = std::span<std::byte>;

/// Reliable multicast among the leaders, one operation at a time. Members are nodes.
class Multicast {
 public:
  virtual ~Multicast() = default;

  virtual void broadcast(Bytes buffer, std::uint32_t root) = 0;
  virtual void allgather(Bytes buffer, std::span<const std::size_t> sizes) = 0;
  /// Makes progress. Gives an operation's outcome once, and otherwise Status::again.
  virtual Status poll() = 0;
  /// Empty unless the group has failed.
  virtual std::string failure() const = 0;
  virtual void abort(std::string_view cause) = 0;
};

/// Memory that keeps its size from call to call, but not its bytes.
class Scratch {
 public:
  Bytes take(std::size_t size) {
    if (size > size_) {
      bytes_ = std::make_unique_for_overwrite<std::byte[]>(size);
      size_ = size;
    }
    return {bytes_.get(), size};
  }

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t size_ = 0;
};

/// One member's part of what all of a team's collectives share: the segment of its node, the tree
/// of the nodes, and their multicast group.
struct Hierarchy {
  Hierarchy(std::shared_ptr<const Layout> members, Rank own_rank)
      : layout(std::move(members)),
        self(own_rank),
        node(layout->node_of(self)),
        is_leader(layout->leader_of(node) == self),
        tree(layout->node_count(), node) {}

  /// Whether no other member needs this one to keep the segment.
  bool is_segment_unneeded() { return !is_leader || !segment || segment->is_quiet(); }

  std::shared_ptr<const Layout> layout;
  Rank self;
  std::uint32_t node;
  bool is_leader;
  Tree tree;
  std::optional<SharedMemory> memory;
  std::optional<NodeSegment> segment;    ///< Unless the member is alone on its node.
  bool has_multicast = false;            ///< The same on all members.
  std::string veto;                      ///< Why not, if multicast was wanted.
  std::unique_ptr<Multicast> multicast;  ///< On leaders.
  Scratch scratch;
  std::vector<std::size_t> shares;  ///< Of the allgather that the leaders multicast.
  std::byte token{};                ///< What a barrier passes around.
};

}  // namespace weft::coll
