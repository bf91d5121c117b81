#include "core/coll/node_segment.hpp"

#include <unistd.h>

#include <algorithm>

#include "core/base/identity.hpp"
#include "core/coll/tree.hpp"

namespace weft::coll {

std::size_t NodeSegment::size_for(const Layout& layout, std::uint32_t node) {
  const std::size_t members = layout.members_of(node).size();
  const std::size_t boards = members + layout.domains_of(node).size();
  return boards * (chunk_count * chunk_size + cell_count * sizeof(Cell)) + sizeof(Notice) +
         members * sizeof(Presence);
}

// A board's pages are first touched by its writer, which puts them on that NUMA node.
NodeSegment::NodeSegment(std::byte* memory, const Layout& layout, Rank self)
    : size_(static_cast<std::uint32_t>(layout.members_of(layout.node_of(self)).size())),
      self_(layout.local_index(self)),
      domains_(layout.domains_of(layout.node_of(self))),
      chunks_(memory) {
  const std::size_t boards = size_ + domains_.size();
  cells_ = reinterpret_cast<Cell*>(chunks_ + boards * chunk_count * chunk_size);
  notice_ = reinterpret_cast<Notice*>(cells_ + boards * cell_count);
  presences_ = reinterpret_cast<Presence*>(notice_ + 1);
  presence(self_).process = ::getpid();
  cell(self_, 0).step.store(0, std::memory_order_relaxed);

  const auto next_domain = std::ranges::upper_bound(domains_, self_);
  const std::uint32_t first = next_domain[-1];
  const std::uint32_t end = next_domain == domains_.end() ? size_ : *next_domain;
  is_head_ = self_ == first;
  has_company_ = end - first > 1;
  const Tree tree(end - first, self_ - first);
  for (const Tree::Run& child : tree.children()) children_.push_back(first + child.first);
  if (self_ == 0) children_.insert(children_.end(), next_domain, domains_.end());
}

NodeSegment::Board NodeSegment::domain_board(std::uint32_t local) const {
  return size_ +
         static_cast<Board>(std::ranges::upper_bound(domains_, local) - domains_.begin() - 1);
}

NodeSegment::Step NodeSegment::count_finished() {
  all_finished_ = step_;
  for (std::uint32_t local = 0; local < size_; ++local) {
    all_finished_ =
        std::min(all_finished_, presence(local).finished.load(std::memory_order_acquire));
  }
  return all_finished_;
}

bool NodeSegment::has_ended_before(std::uint32_t local, Step step) const {
  const Presence& member = presence(local);
  // Asked again, since it may have finished just before it ended.
  return member.finished < step && has_ended(member.process) && member.finished < step;
}

std::optional<std::uint32_t> NodeSegment::find_ended() const {
  for (std::uint32_t local = 0; local < size_; ++local) {
    if (has_ended_before(local, std::max(needed_, step_))) return local;
  }
  return std::nullopt;
}

bool NodeSegment::is_quiet() {
  return count_finished() == step_ || notice_->state != Notice::State::blank || find_ended();
}

void NodeSegment::report_failure(std::string_view cause) {
  auto blank = Notice::State::blank;
  if (!notice_->state.compare_exchange_strong(blank, Notice::State::taken)) return;
  cause.copy(notice_->cause.data(), notice_->cause.size() - 1);
  notice_->state = Notice::State::written;
}

std::string NodeSegment::failure() const {
  if (notice_->state != Notice::State::written) return {};
  return {notice_->cause.begin(), std::ranges::find(notice_->cause, '\0')};
}

}  // namespace weft::coll
