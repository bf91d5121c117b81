// The root posts chunks on its domain's board, and the heads of the other domains post them again
// on theirs, so each crosses between two NUMA nodes once. The root's leader then multicasts, and
// the other leaders post in turn.
#include <algorithm>

#include "core/coll/collectives.hpp"

namespace weft::coll {
namespace {

/// Beyond it, one copy by the kernel is as fast as two through the segment.
constexpr std::size_t longest_broadcast_in_node = 64 * 1024;

Task post_chunks(Context& context, ByteView bytes, Rank root) {
  NodeSegment& segment = context.segment();
  const NodeSegment::Board board = segment.domain_board(segment.self());
  while (!bytes.empty()) {
    const std::size_t size = std::min(bytes.size(), NodeSegment::chunk_size);
    const NodeSegment::Step step = segment.begin_step();
    co_await context.room(step, size);
    copy_mostly_short(segment.chunk(board, step, size), bytes.data(), size);
    bytes = bytes.subspan(size);
    segment.post(board, step,
                 {root, static_cast<std::uint16_t>(size), bytes.empty(), context.status});
    segment.finish_steps();
  }
}

// It follows the writer's sizes, so a member whose own is wrong stays in step.
Task read_chunks(Context& context, Bytes buffer, std::uint32_t writer, Rank root) {
  NodeSegment& segment = context.segment();
  const NodeSegment::Board own = segment.domain_board(segment.self());
  const NodeSegment::Board source = segment.is_head() ? segment.domain_board(writer) : own;
  for (bool last = false; !last;) {
    const NodeSegment::Step step = segment.begin_step();
    co_await context.posted(source, step, writer);
    NodeSegment::Label label = segment.label(source, step);
    label.size = std::min<std::size_t>(label.size, NodeSegment::chunk_size);
    const std::byte* chunk = segment.chunk(source, step, label.size);
    if (source != own && segment.has_company()) {
      co_await context.room(step, label.size);
      copy_mostly_short(segment.chunk(own, step, label.size), chunk, label.size);
      segment.post(own, step, label);
    }
    last = label.last;
    if (label.root != root) label.status = Status::invalid_argument;
    if (context.status == Status::ok) context.status = label.status;
    if (context.status == Status::ok) {
      const std::size_t size = std::min<std::size_t>(label.size, buffer.size());
      copy_mostly_short(buffer.data(), chunk, size);
      buffer = buffer.subspan(size);
      if (size != label.size || last != buffer.empty()) context.status = Status::truncated;
    }
    segment.finish_steps();
  }
}

Task broadcast_between_nodes(Context& context, Bytes buffer, Rank root) {
  const Hierarchy& team = *context.hierarchy;
  const std::uint32_t first = team.layout->node_of(root);
  if (team.segment && team.node == first) {
    co_await broadcast_in_node(context, buffer, team.layout->local_index(root), root);
    // What this leader would pass on may not be the root's.
    if (team.is_leader && context.status != Status::ok) {
      context.fail("the first rank on the node of a broadcast's root passed another size or root");
      co_await context.until([] { return false; });
    }
  }
  if (team.is_leader) co_await broadcast_among_leaders(context, buffer, first);
  if (team.segment && team.node != first) co_await broadcast_in_node(context, buffer, 0, root);
}

}  // namespace

Task broadcast_in_node(Context& context, Bytes buffer, std::uint32_t writer, Rank root) {
  if (writer == context.segment().self()) return post_chunks(context, buffer, root);
  return read_chunks(context, buffer, writer, root);
}

Task broadcast_among_leaders(Context& context, Bytes buffer, std::uint32_t root) {
  const Hierarchy& team = *context.hierarchy;
  if (context.multicasts(buffer.size())) {
    team.multicast->broadcast(buffer, root);
    co_await context.multicast(root);
    co_return;
  }
  const std::uint32_t source = root == team.node ? root : team.tree.towards(root);
  if (source != team.node) {
    context.receive(source, buffer);
    co_await context.messages();
  }
  for (const std::uint32_t node : team.tree.neighbours()) {
    if (node != source) context.send(node, buffer);
  }
  co_await context.messages();
}

Route route_broadcast(const Context& context, std::size_t size) {
  if (context.hierarchy->layout->node_count() == 1) {
    return size <= longest_broadcast_in_node ? Route::team : Route::host;
  }
  return size <= context.policy.bcast_max_size ? Route::multicast : Route::host;
}

Task broadcast(Context& context, Bytes buffer, Rank root) {
  const Layout& layout = *context.hierarchy->layout;
  if (layout.node_count() > 1) return broadcast_between_nodes(context, buffer, root);
  return broadcast_in_node(context, buffer, layout.local_index(root), root);
}

}  // namespace weft::coll
