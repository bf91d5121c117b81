// Within a node, every member posts its block. If there are other nodes, only the leader reads
// them. Then all leaders multicast their nodes' blocks at the same time, so that each byte is sent
// once. Blocks so short that packets would cost more than bytes climb the tree instead, and the top
// multicasts them together. The leaders broadcast the result in their nodes.
#include <algorithm>
#include <vector>

#include "core/coll/collectives.hpp"

namespace weft::coll {
namespace {

/// With it, the headers of a datagram add a fifth.
constexpr std::size_t shortest_share = 256;
/// Beyond it, one copy by the kernel is as fast as two through the segment.
constexpr std::size_t longest_block_in_node = 64 * 1024;

bool all_leaders_multicast(const Context& context, std::size_t size) {
  const Layout& layout = *context.hierarchy->layout;
  return size / layout.node_count() >= shortest_share &&
         context.multicasts(size / layout.size() * layout.most_on_a_node());
}

/// Puts the block of the member with local index n at `places[n]`, or in turn if there are none.
/// A member with no `blocks` only posts its own.
Task gather_in_node(Context& context, ByteView own, Bytes blocks, std::span<const Rank> places) {
  NodeSegment& segment = context.segment();
  for (std::size_t offset = 0; offset < own.size(); offset += NodeSegment::chunk_size) {
    const std::size_t size = std::min(own.size() - offset, NodeSegment::chunk_size);
    const NodeSegment::Step step = segment.begin_step();
    if (blocks.empty() || !places.empty()) {
      co_await context.room(step, size);
      copy_mostly_short(segment.chunk(segment.self(), step, size), &own[offset], size);
      segment.post(segment.self(), step, {});
    }
    for (std::uint32_t turn = 0; turn < segment.size() && !blocks.empty(); ++turn) {
      const std::uint32_t member = (segment.self() + turn) % segment.size();
      if (turn != 0) co_await context.posted(member, step);
      const std::byte* from = turn == 0 ? &own[offset] : segment.chunk(member, step, size);
      std::byte* to = &blocks[(places.empty() ? member : places[member]) * own.size() + offset];
      if (to != from) copy_mostly_short(to, from, size);
    }
    segment.finish_steps();
  }
}

Bytes blocks_of(const Layout& layout, Bytes blocks, Tree::Run nodes) {
  const std::size_t block = blocks.size() / layout.size();
  const std::size_t first = layout.start_of(nodes.first);
  return blocks.subspan(first * block, (layout.start_of(nodes.end) - first) * block);
}

Task allgather_between_nodes(Context& context, ByteView own, Bytes result) {
  Hierarchy& team = *context.hierarchy;
  const Layout& layout = *team.layout;
  const Bytes blocks =
      layout.is_in_rank_order() || !team.is_leader ? result : team.scratch.take(result.size());
  const Bytes share =
      team.is_leader ? blocks_of(layout, blocks, {team.node, team.node + 1}) : Bytes();
  if (team.segment) {
    co_await gather_in_node(context, own, share, std::span<const Rank>());
  } else if (share.data() != own.data()) {
    copy_bytes(share.data(), own.data(), own.size());
  }
  if (team.is_leader) co_await allgather_among_leaders(context, blocks);
  if (team.is_leader && blocks.data() != result.data()) {
    for (std::size_t position = 0; position < layout.size(); ++position) {
      std::copy_n(&blocks[position * own.size()], own.size(),
                  &result[layout.order()[position] * own.size()]);
    }
  }
  if (team.segment) co_await broadcast_in_node(context, result, 0, 0);
}

}  // namespace

Task allgather_among_leaders(Context& context, Bytes blocks) {
  const Hierarchy& team = *context.hierarchy;
  const Layout& layout = *team.layout;
  if (all_leaders_multicast(context, blocks.size())) {
    std::vector<std::size_t>& shares = context.hierarchy->shares;
    shares.resize(layout.node_count());
    for (std::uint32_t node = 0; node < shares.size(); ++node) {
      shares[node] = blocks_of(layout, blocks, {node, node + 1}).size();
    }
    team.multicast->allgather(blocks, shares);
    co_await context.multicast();
    co_return;
  }
  for (const Tree::Run& child : team.tree.children()) {
    context.receive(child.first, blocks_of(layout, blocks, child));
  }
  co_await context.messages();
  if (!team.tree.is_top()) {
    context.send(team.tree.parent(), blocks_of(layout, blocks, team.tree.own()));
    co_await context.messages();
  }
  co_await broadcast_among_leaders(context, blocks, 0);
}

Route route_allgather(const Context& context, std::size_t size) {
  const Layout& layout = *context.hierarchy->layout;
  if (layout.node_count() == 1) {
    return size / layout.size() <= longest_block_in_node ? Route::team : Route::host;
  }
  const bool is_short = size <= context.policy.allgather_max_size &&
                        (context.multicasts(size) || all_leaders_multicast(context, size));
  return is_short ? Route::multicast : Route::host;
}

Task allgather(Context& context, const std::byte* input, Bytes result) {
  const Layout& layout = *context.hierarchy->layout;
  const ByteView own(input, result.size() / layout.size());
  if (layout.node_count() > 1) return allgather_between_nodes(context, own, result);
  return gather_in_node(context, own, result, layout.order());
}

}  // namespace weft::coll
