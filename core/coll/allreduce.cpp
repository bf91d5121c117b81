// Four algorithms, chosen by the layout and the size alone:
//
//   in a node, short     every member posts its operands, and combines all
//   in a node, long      every member combines one slice of each chunk, and copies the others
//   halves               the same with messages, for two members on two nodes
//   up the trees         operands climb the node's tree and the leaders', and the top broadcasts
//
// Operands are combined in the layout's order, with brackets that depend on neither timing nor
// multicast. Each element is either computed once, or by all members in the same way. So all get
// the same bits, in every run.
#include <algorithm>

#include "core/coll/collectives.hpp"

namespace weft::coll {
namespace {

constexpr std::size_t chunk_size = NodeSegment::chunk_size;
/// The most members that all read each other, and the most bytes that one of them reads so.
constexpr std::uint32_t most_in_slices = 16;
constexpr std::size_t longest_read_by_all = 4096;
/// Halves go in pieces of this size, beyond which a message's own cost no longer matters.
constexpr std::size_t longest_half = 512 * 1024;

enum class Algorithm : std::uint8_t { all_read_all, slices_in_node, halves, trees };

Algorithm choose_algorithm(const Context& context, std::size_t size) {
  const Layout& layout = *context.hierarchy->layout;
  if (layout.node_count() == 1 && layout.size() <= most_in_slices) {
    if (size * layout.size() > longest_read_by_all) return Algorithm::slices_in_node;
    return layout.size() <= Tree::radix ? Algorithm::all_read_all : Algorithm::trees;
  }
  const bool in_halves =
      layout.size() == 2 && size >= chunk_size && size > context.policy.allreduce_max_size;
  return in_halves ? Algorithm::halves : Algorithm::trees;
}

/// A run of elements, in bytes.
struct Slice {
  std::size_t offset = 0;
  std::size_t size = 0;
};

Slice slice_of(std::size_t size, const Reduction& reduction, std::size_t index, std::size_t count) {
  const std::size_t elements = size / reduction.element_size;
  const std::size_t first = elements * index / count;
  const std::size_t end = elements * (index + 1) / count;
  return {first * reduction.element_size, (end - first) * reduction.element_size};
}

std::size_t whole_elements(std::size_t size, const Reduction& reduction) {
  return size - size % reduction.element_size;
}

/// Operands are folded from the last to the first. The last is copied.
void fold(const std::byte* operands, Bytes total, bool is_last, const Reduction& reduction) {
  if (is_last) return copy_mostly_short(total.data(), operands, total.size());
  if (!total.empty())
    reduction.combine(operands, total.data(), total.size() / reduction.element_size);
}

/// `total` may be `own` or, unless those are last, `theirs`. Those may be overwritten.
void fold_pair(const std::byte* own, Bytes theirs, Bytes total, bool own_are_last,
               const Reduction& reduction) {
  if (own_are_last) {
    if (own != total.data()) fold(own, total, true, reduction);
    fold(theirs.data(), total, false, reduction);
  } else {
    fold(own, theirs, false, reduction);
    if (theirs.data() != total.data()) fold(theirs.data(), total, true, reduction);
  }
}

Task all_read_all(Context& context, const std::byte* input, Bytes result,
                  const Reduction& reduction) {
  NodeSegment& segment = context.segment();
  const NodeSegment::Step step = segment.begin_step();
  co_await context.room(step, result.size());
  copy_mostly_short(segment.chunk(segment.self(), step, result.size()), input, result.size());
  segment.post(segment.self(), step, {});
  for (std::uint32_t member = segment.size(); member-- > 0;) {
    // The others' reads take its own line away, so it prefers the original.
    const bool is_at_hand = member == segment.self() && input != result.data();
    if (member != segment.self()) co_await context.posted(member, step);
    fold(is_at_hand ? input : segment.chunk(member, step, result.size()), result,
         member + 1 == segment.size(), reduction);
  }
  segment.finish_steps();
}

Task slices_in_node(Context& context, const std::byte* input, Bytes result,
                    const Reduction& reduction) {
  NodeSegment& segment = context.segment();
  const std::uint32_t self = segment.self();
  const std::uint32_t members = segment.size();
  while (!result.empty()) {
    const std::size_t size = std::min(result.size(), whole_elements(chunk_size, reduction));
    const Slice own = slice_of(size, reduction, self, members);
    const NodeSegment::Step operands = segment.begin_step();
    const NodeSegment::Step totals = segment.begin_step();
    co_await context.room(totals, chunk_size);
    std::byte* const posted = segment.chunk(self, operands, chunk_size);
    const std::size_t own_end = own.offset + own.size;
    std::copy_n(input, own.offset, posted);
    std::copy(input + own_end, input + size, posted + own_end);
    segment.post(self, operands, {});

    const Bytes total(segment.chunk(self, totals, chunk_size), own.size);
    for (std::uint32_t member = members; member-- > 0;) {
      if (member != self) co_await context.posted(member, operands);
      fold((member == self ? input : segment.chunk(member, operands, chunk_size)) + own.offset,
           total, member + 1 == members, reduction);
    }
    segment.post(self, totals, {});

    for (std::uint32_t turn = 0; turn < members; ++turn) {
      const std::uint32_t member = (self + turn) % members;
      const Slice slice = slice_of(size, reduction, member, members);
      co_await context.posted(member, totals);
      std::copy_n(segment.chunk(member, totals, chunk_size), slice.size,
                  result.data() + slice.offset);
    }
    segment.finish_steps();
    input += size;
    result = result.subspan(size);
  }
}

// Where the order allows, one side's operands start in the result, which saves a copy.
Task halves(Context& context, const std::byte* input, Bytes result, const Reduction& reduction) {
  Hierarchy& team = *context.hierarchy;
  const std::uint32_t other = 1 - team.node;
  const bool in_place = input == result.data();
  const bool own_are_last = reduction.commutes ? in_place : team.node == 1;
  while (!result.empty()) {
    // The last piece is not short, since an empty half would look like a failure.
    const std::size_t size = result.size() < 3 * longest_half
                                 ? result.size()
                                 : whole_elements(2 * longest_half, reduction);
    const Slice own = slice_of(size, reduction, team.node, 2);
    const Slice others = slice_of(size, reduction, other, 2);
    const Bytes total = result.subspan(own.offset, own.size);
    const Bytes theirs = in_place || own_are_last ? team.scratch.take(own.size) : total;
    context.receive(other, theirs);
    context.send(other, {input + others.offset, others.size});
    co_await context.messages();
    fold_pair(input + own.offset, theirs, total, own_are_last, reduction);
    context.receive(other, result.subspan(others.offset, others.size));
    context.send(other, total);
    co_await context.messages();
    input += size;
    result = result.subspan(size);
  }
}

/// Points `operands` at the total of this member's subtree, which it posts unless it is the leader.
Task reduce_in_node(Context& context, ByteView& operands, const Reduction& reduction) {
  NodeSegment& segment = context.segment();
  const std::vector<std::uint32_t>& children = segment.children();
  const NodeSegment::Step step = segment.begin_step();
  co_await context.room(step, operands.size());
  const Bytes total(segment.chunk(segment.self(), step, operands.size()), operands.size());
  for (std::size_t child = children.size(); child-- > 0;) {
    co_await context.posted(children[child], step);
    fold(segment.chunk(children[child], step, total.size()), total, child + 1 == children.size(),
         reduction);
  }
  fold(operands.data(), total, children.empty(), reduction);
  segment.post(segment.self(), step, {});
  segment.finish_steps();
  operands = total;
}

// Two leaders swap their operands, which takes one trip in place of two.
Task swap_between_leaders(Context& context, ByteView operands, Bytes result,
                          const Reduction& reduction) {
  Hierarchy& team = *context.hierarchy;
  const Bytes theirs = team.scratch.take(result.size());
  context.send(1 - team.node, operands);
  context.receive(1 - team.node, theirs);
  co_await context.messages();
  fold_pair(operands.data(), theirs, result, team.node == 1, reduction);
}

Task climb_among_leaders(Context& context, ByteView operands, Bytes result,
                         const Reduction& reduction) {
  Hierarchy& team = *context.hierarchy;
  const std::vector<Tree::Run>& children = team.tree.children();
  const std::size_t size = result.size();
  if (!children.empty()) {
    const Bytes theirs = team.scratch.take(children.size() * size);
    for (std::size_t child = 0; child < children.size(); ++child) {
      context.receive(children[child].first, theirs.subspan(child * size, size));
    }
    co_await context.messages();
    const Bytes total = theirs.last(size);
    for (std::size_t child = children.size() - 1; child-- > 0;) {
      fold(&theirs[child * size], total, false, reduction);
    }
    fold(operands.data(), total, false, reduction);
    operands = total;
  }
  if (team.tree.is_top()) {
    fold(operands.data(), result, true, reduction);
  } else {
    context.send(team.tree.parent(), operands);
    co_await context.messages();
  }
  if (team.layout->node_count() > 1) co_await broadcast_among_leaders(context, result, 0);
}

Task allreduce_among_leaders(Context& context, ByteView operands, Bytes result,
                             const Reduction& reduction) {
  const bool swaps =
      context.hierarchy->layout->node_count() == 2 && !context.multicasts(result.size());
  return (swaps ? swap_between_leaders : climb_among_leaders)(context, operands, result, reduction);
}

Task up_the_trees(Context& context, const std::byte* input, Bytes result,
                  const Reduction& reduction) {
  const Hierarchy& team = *context.hierarchy;
  while (!result.empty()) {
    const Bytes chunk =
        result.first(std::min(result.size(), whole_elements(chunk_size, reduction)));
    ByteView operands(input, chunk.size());
    if (team.segment) co_await reduce_in_node(context, operands, reduction);
    if (team.is_leader) co_await allreduce_among_leaders(context, operands, chunk, reduction);
    if (team.segment) co_await broadcast_in_node(context, chunk, 0, 0);
    input += chunk.size();
    result = result.subspan(chunk.size());
  }
}

class NoReduction final : public Reduction {
 public:
  void combine(const std::byte*, std::byte*, std::size_t) const override {}
};

constexpr NoReduction no_reduction;

}  // namespace

Route route_allreduce(const Context& context, std::size_t size, const Reduction& reduction) {
  const Layout& layout = *context.hierarchy->layout;
  if (reduction.element_size > chunk_size / most_in_slices ||
      !(reduction.commutes || layout.is_in_rank_order())) {
    return Route::host;
  }
  if (choose_algorithm(context, size) != Algorithm::trees) return Route::team;
  if (size > context.policy.allreduce_max_size) return Route::host;
  return context.multicasts(std::min(size, chunk_size)) ? Route::multicast : Route::team;
}

Task allreduce(Context& context, const std::byte* input, Bytes result, const Reduction& reduction) {
  switch (choose_algorithm(context, result.size())) {
    case Algorithm::all_read_all:
      return all_read_all(context, input, result, reduction);
    case Algorithm::slices_in_node:
      return slices_in_node(context, input, result, reduction);
    case Algorithm::halves:
      return halves(context, input, result, reduction);
    case Algorithm::trees:
      break;
  }
  if (context.hierarchy->segment || result.size() > chunk_size) {
    return up_the_trees(context, input, result, reduction);
  }
  return allreduce_among_leaders(context, {input, result.size()}, result, reduction);
}

Route route_barrier(const Context& context) {
  return context.multicasts(1) ? Route::multicast : Route::team;
}

// It is an allreduce of one byte that means nothing.
Task barrier(Context& context) {
  const Bytes token(&context.hierarchy->token, 1);
  return allreduce(context, token.data(), token, no_reduction);
}

}  // namespace weft::coll
