#include "core/bcast/shares.hpp"

#include <algorithm>
#include <utility>

#include "core/base/bytes.hpp"

namespace weft::bcast {

Shares::Shares(Stream& stream, Rank self, std::span<std::byte> buffer,
               std::span<const std::size_t> sizes, std::size_t fragment_size)
    : stream_(stream),
      sizes_(sizes),
      fragment_size_(fragment_size),
      next_own_(stream.consumed()),
      unfilled_(buffer),
      senders_first_(stream.consumed()) {
  for (Rank member = 0; member < self; ++member) {
    next_own_ += fragments_of(member);
    buffer = buffer.subspan(sizes[member]);
  }
  unsent_ = buffer.first(sizes[self]);
}

Status Shares::advance(Time now) {
  Status status = Status::again;
  // Consuming makes room to publish, and what is published can be consumed.
  for (Sequence before = ~Sequence{0};
       status == Status::again &&
       std::exchange(before, stream_.consumed()) != stream_.consumed();) {
    publish(now);
    status = consume();
  }
  if (const Sequence progress = stream_.consumed() + stream_.horizon(); progress != progress_) {
    progress_ = progress;
    ask_at_ = now + stream_.patience();
  } else if (now >= ask_at_) {
    ask_at_ = never;
    ask_for_missing();
  }
  return status;
}

void Shares::publish(Time now) {
  while (!unsent_.empty()) {
    const auto bytes = unsent_.first(std::min(fragment_size_, unsent_.size()));
    if (!stream_.publish_ahead(next_own_, bytes, now)) return;
    unsent_ = unsent_.subspan(bytes.size());
    ++next_own_;
  }
}

Status Shares::consume() {
  while (!unfilled_.empty()) {
    const Fragment* fragment = stream_.front();
    if (fragment == nullptr) return Status::again;
    while (stream_.consumed() == senders_first_ + fragments_of(sender_)) {
      senders_first_ += fragments_of(sender_++);
    }
    const std::size_t left =
        sizes_[sender_] - (stream_.consumed() - senders_first_) * fragment_size_;
    if (fragment->root != sender_ || fragment->bytes.size() != std::min(left, fragment_size_)) {
      return Status::truncated;
    }
    copy_bytes(unfilled_.data(), fragment->bytes.data(), fragment->bytes.size());
    unfilled_ = unfilled_.subspan(fragment->bytes.size());
    stream_.pop();
  }
  return Status::ok;
}

void Shares::ask_for_missing() {
  Sequence first = senders_first_;
  for (Rank member = sender_; member < sizes_.size() && first < stream_.horizon(); ++member) {
    stream_.ask(first, first + fragments_of(member), member);
    first += fragments_of(member);
  }
}

}  // namespace weft::bcast
