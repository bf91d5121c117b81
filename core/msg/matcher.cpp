#include "core/msg/matcher.hpp"

#include <bit>

namespace weft::msg {
namespace {

constexpr unsigned first_shift = 64 - 6;
constexpr int max_loose_bits = 6;

constexpr std::size_t buckets_at(unsigned shift) { return std::size_t{1} << (64 - shift); }

template <typename Messages>
Unexpected* first_accepted(Messages& messages, const Pattern& pattern) {
  for (Unexpected& message : messages) {
    if (pattern.accepts(message.sender, message.tag)) return &message;
  }
  return nullptr;
}

Posted* earlier(Posted* a, Posted* b) {
  if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
  return a->order < b->order ? a : b;
}

}  // namespace

Matcher::Matcher() {
  rehash_receives(first_shift);
  rehash_unexpected(first_shift);
}

Matcher::~Matcher() { unexpected_.clear_and_dispose(Unexpected::Delete()); }

Posted* Matcher::match_wildcards(Posted* first, const Partner* sender, std::uint64_t tag) {
  if (any_source_count_ != 0) {
    first = earlier(first, first_in(receives_[bucket(nullptr, tag, receive_shift_)], sender, tag));
  }
  for (Posted& receive : wildcards_) {
    if (first != nullptr && first->order < receive.order) break;
    if (receive.pattern.accepts(sender, tag)) return &receive;
  }
  return first;
}

bool Matcher::hashable(std::uint64_t ignore) {
  if ((ignore & ~loose_) == 0) return true;
  if (std::popcount(ignore | loose_) > max_loose_bits) return false;
  loose_ |= ignore;
  rehash_receives(receive_shift_);
  rehash_unexpected(unexpected_shift_);
  return true;
}

void Matcher::reserve(std::size_t receives) {
  while (receives > receives_.size()) rehash_receives(receive_shift_ - 2);
}

void Matcher::post(Posted& receive) {
  receive.order = ++last_order_;
  hashable(receive.pattern.ignore);
  place(receive);
}

void Matcher::place(Posted& receive) {
  if ((receive.pattern.ignore & ~loose_) != 0) {
    receive.counted_in = &++wildcard_count_;
    return wildcards_.push_back(receive);
  }
  if (receive.pattern.source == nullptr) receive.counted_in = &++any_source_count_;
  file(receive);
}

std::vector<Posted*> Matcher::posted() {
  std::vector<Posted*> all;
  for (Receives& receives : receives_) {
    for (Posted& receive : receives) all.push_back(&receive);
  }
  for (Posted& receive : wildcards_) all.push_back(&receive);
  return all;
}

void Matcher::rehash_receives(unsigned shift) {
  std::vector<Posted*> all = posted();
  std::sort(all.begin(), all.end(), [](Posted* a, Posted* b) { return a->order < b->order; });
  for (Posted* receive : all) remove(*receive);
  receives_ = std::vector<Receives>(buckets_at(shift));
  receive_shift_ = shift;
  for (Posted* receive : all) place(*receive);
}

Unexpected* Matcher::find(const Pattern& pattern) {
  if (!hashable(pattern.ignore)) return first_accepted(unexpected_, pattern);
  const std::size_t place = bucket(pattern.source, pattern.tag, unexpected_shift_);
  return pattern.source == nullptr ? first_accepted(unexpected_by_tag_[place], pattern)
                                   : first_accepted(unexpected_by_sender_[place], pattern);
}

void Matcher::index(Unexpected& message) {
  unexpected_by_sender_[bucket(message.sender, message.tag, unexpected_shift_)].push_back(message);
  unexpected_by_tag_[bucket(nullptr, message.tag, unexpected_shift_)].push_back(message);
}

void Matcher::keep(Unexpected::Owner message) {
  if (unexpected_count_ >= 2 * unexpected_by_tag_.size()) rehash_unexpected(unexpected_shift_ - 2);
  ++unexpected_count_;
  index(*message);
  unexpected_.push_back(*message.release());
}

Unexpected::Owner Matcher::take(Unexpected& message) {
  message.by_arrival.unlink();
  message.by_sender.unlink();
  message.by_tag.unlink();
  --unexpected_count_;
  return Unexpected::Owner(&message);
}

void Matcher::rehash_unexpected(unsigned shift) {
  unexpected_by_sender_ = decltype(unexpected_by_sender_)(buckets_at(shift));
  unexpected_by_tag_ = decltype(unexpected_by_tag_)(buckets_at(shift));
  unexpected_shift_ = shift;
  for (Unexpected& message : unexpected_) index(message);
}

}  // namespace weft::msg
