#pragma once

#include "core/coll/context.hpp"

// The algorithms. Each works within the node first, then among the leaders, and then within the
// node again. They hold no device and read no clock.
namespace weft::coll {

/// Who takes a call, by the same rule on all members.
enum class Route : std::uint8_t {
  host,       ///< The team's owner, whose own algorithm is as fast.
  team,       ///< The team, with no multicast.
  multicast,  ///< The team, with multicast if it has that.
};

Route route(const Context& context, const Collective& call);
Task begin(Context& context, const Collective& call);

Route route_broadcast(const Context& context, std::size_t size);
Task broadcast(Context& context, Bytes buffer, Rank root);
/// Its two levels, with which the other collectives end. `writer` is a local index.
Task broadcast_in_node(Context& context, Bytes buffer, std::uint32_t writer, Rank root);
Task broadcast_among_leaders(Context& context, Bytes buffer, std::uint32_t root);

Route route_allreduce(const Context& context, std::size_t size, const Reduction& reduction);
/// `input` may be the result.
Task allreduce(Context& context, const std::byte* input, Bytes result, const Reduction& reduction);
Route route_barrier(const Context& context);
Task barrier(Context& context);

Route route_allgather(const Context& context, std::size_t size);
/// `input` may be this member's block of the result.
Task allgather(Context& context, const std::byte* input, Bytes result);
/// Its middle: `blocks` has an equal part for each member, in the layout's order.
Task allgather_among_leaders(Context& context, Bytes blocks);

}  // namespace weft::coll
