#pragma once

#include <cstddef>
#include <span>

#include "core/bcast/stream.hpp"
#include "weft/error.hpp"

namespace weft::bcast {

/// One allgather on a stream: every member sends its share of a buffer, all at the same time.
///
/// The shares take the stream's next fragments in the members' order, so each member can work out
/// the numbers of its own, and whom to ask for any that stays away.
class Shares {
 public:
  Shares(Stream& stream, Rank self, std::span<std::byte> buffer, std::span<const std::size_t> sizes,
         std::size_t fragment_size);

  /// Status::again until the buffer is whole; truncated if another member has other sizes.
  Status advance(Time now);
  Time deadline() const { return ask_at_; }

 private:
  Sequence fragments_of(Rank member) const {
    return (sizes_[member] + fragment_size_ - 1) / fragment_size_;
  }
  void publish(Time now);
  Status consume();
  void ask_for_missing();

  Stream& stream_;
  std::span<const std::size_t> sizes_;
  std::size_t fragment_size_;
  std::span<const std::byte> unsent_;
  Sequence next_own_;
  std::span<std::byte> unfilled_;
  Rank sender_ = 0;  ///< Of the next fragment to consume.
  Sequence senders_first_;
  Sequence progress_ = ~Sequence{0};
  Time ask_at_ = never;
};

}  // namespace weft::bcast
