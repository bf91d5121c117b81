#pragma once

#include <string>

#include "core/coll/hierarchy.hpp"
#include "core/coll/task.hpp"
#include "weft/team.hpp"

namespace weft::coll {

/// What a collective runs on, and the things that it can wait for.
///
/// After a failure no wait ends, and whoever runs the task must destroy it. So the algorithms
/// check no status.
class Context : public Scheduler {
 public:
  Context(Messenger& messenger, const TeamPolicy& thresholds)
      : policy(thresholds), messenger_(messenger) {}

  /// To and from the leader of a node.
  void send(std::uint32_t node, ByteView bytes) {
    messenger_.send(hierarchy->layout->leader_of(node), bytes);
  }
  void receive(std::uint32_t node, Bytes bytes) {
    messenger_.receive(hierarchy->layout->leader_of(node), bytes);
  }
  Messenger& messenger() { return messenger_; }
  NodeSegment& segment() { return hierarchy->segment.value(); }

  /// The end of all sends and receives.
  auto messages() {
    awaited_ = {};
    return until([this] { return test_messages(); });
  }
  /// The end of the multicast group's operation, which `sender` starts if it is one node's.
  auto multicast(std::optional<std::uint32_t> sender = {}) {
    awaited_ = {.node = sender};
    awaits_multicast_ = true;
    return until([this] { return test_multicast(); });
  }
  auto room(NodeSegment::Step step, std::size_t size) {
    awaited_ = {};
    return until([node = &segment(), step, size] { return node->has_room(step, size); },
                 memory_tries);
  }
  /// `writer` is a local index, and by default the board's owner.
  auto posted(NodeSegment::Board board, NodeSegment::Step step,
              std::optional<std::uint32_t> writer = {}) {
    awaited_ = {.local = writer.value_or(board)};
    return until([node = &segment(), board, step] { return node->is_posted(board, step); },
                 memory_tries);
  }

  /// Whether a leader multicasts this many bytes, or else sends them along the tree.
  bool multicasts(std::size_t size) const {
    return hierarchy->has_multicast && size <= policy.bcast_max_size;
  }

  std::optional<Rank> awaited() const {
    if (awaited_.local) return hierarchy->layout->members_of(hierarchy->node)[*awaited_.local];
    return awaited_.node ? std::optional(hierarchy->layout->leader_of(*awaited_.node))
                         : std::nullopt;
  }
  /// For a long wait: repairs what other leaders have lost.
  void serve_multicast();
  /// For a long wait: fails if another member has failed or ended.
  void look_for_failures();
  /// Tells the members that may be waiting for this one, which tell the rest.
  void fail(std::string cause);
  bool failed() const { return !failure_.empty(); }
  const std::string& failure() const { return failure_; }

  Hierarchy* hierarchy = nullptr;
  const TeamPolicy policy;
  /// The outcome of the present call, if only this member's arguments are wrong.
  Status status = Status::ok;

 private:
  /// A look at shared memory costs far less than the progress that comes between attempts.
  static constexpr unsigned memory_tries = 16;

  bool test_messages();
  bool test_multicast();

  Messenger& messenger_;
  struct {
    std::optional<std::uint32_t> node = {};
    std::optional<std::uint32_t> local = {};
  } awaited_;
  bool awaits_multicast_ = false;
  std::string failure_;
};

}  // namespace weft::coll
