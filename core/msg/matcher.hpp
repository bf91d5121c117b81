#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/base/intrusive.hpp"
#include "core/memory/scatter.hpp"

// Tag matching in constant time.
//
// MPI libraries ignore a few protocol bits in every receive, so an exact-tag hash would never
// apply. The matcher learns those "loose" bits and leaves them out of the hash. A receive that
// ignores more, as MPI_ANY_TAG does, waits in an ordered list instead. Receives are numbered as
// they are posted, and a message takes the lowest-numbered of its candidates: from its sender's
// bucket, from the any-source bucket, and from the list. Counts of the last two kinds let a match
// skip them. An unexpected message is in three lists at once: by arrival, by sender and tag, and by
// tag alone, so that each kind of receive finds its earliest without a search.
namespace weft::protocol {
struct Partner;
}

namespace weft::msg {

using memory::Scatter;
using protocol::Partner;

struct Pattern {
  Partner* source = nullptr;  ///< Null for any.
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;

  bool accepts(const Partner* sender, std::uint64_t sent) const {
    return ((tag ^ sent) & ~ignore) == 0 && (source == sender || source == nullptr);
  }
};

/// A receive that waits for its message.
struct Posted {
  Hook hook;
  Pattern pattern;
  std::uint64_t order = 0;
  void* context = nullptr;
  Flags flags = Flags::none;
  std::uint32_t* counted_in = nullptr;  ///< The matcher's count that includes it, if any.
  std::uint32_t unfinished = 0;         ///< Messages still arriving in a multi-receive buffer.
  /// One more than its size if it is plain: one reported message into one buffer. Otherwise 0.
  std::size_t plain_capacity = 0;
  Posted* next_spare = nullptr;
  Scatter sink;
};

/// A message that waits for its receive. Its bytes, unless it only asked to be sent, follow it.
struct Unexpected {
  struct Delete {
    void operator()(Unexpected* kept) const {
      kept->~Unexpected();
      ::operator delete(kept);
    }
  };
  using Owner = std::unique_ptr<Unexpected, Delete>;

  static Owner create(std::size_t payload_size) {
    return Owner(new (::operator new(sizeof(Unexpected) + payload_size)) Unexpected);
  }
  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }

  Hook by_arrival;
  Hook by_sender;
  Hook by_tag;
  Partner* sender = nullptr;
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  std::uint64_t length = 0;
  std::uint32_t request = 0;  ///< If not 0, the sender's transfer; the payload is a RemoteBuffer.
  std::uint32_t awaits_fin = 0;  ///< If not 0, the transfer of a whole, synchronous message.
  bool has_data = false;
};

class Matcher {
 public:
  Matcher();
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  /// The receive that a message belongs to, if any. It stays posted.
  [[gnu::always_inline]] Posted* match(const Partner* sender, std::uint64_t tag) {
    Posted* first = first_in(receives_[bucket(sender, tag, receive_shift_)], sender, tag);
    if ((any_source_count_ | wildcard_count_) == 0) [[likely]]
      return first;
    return match_wildcards(first, sender, tag);
  }
  /// Keeps matching fast with this many receives posted.
  void reserve(std::size_t receives);
  void post(Posted& receive);
  /// Whether nothing is unexpected, and post_plain would do for the receive.
  bool is_plain(std::uint64_t ignore) const {
    return ((ignore & ~loose_) | unexpected_count_) == 0;
  }
  void post_plain(Posted& receive) {
    receive.order = ++last_order_;
    if (receive.pattern.source == nullptr) receive.counted_in = &++any_source_count_;
    file(receive);
  }
  static void remove(Posted& receive) {
    receive.hook.unlink();
    if (receive.counted_in != nullptr) [[unlikely]]
      --*std::exchange(receive.counted_in, nullptr);
  }

  std::uint64_t posted_ever() const { return last_order_; }
  std::size_t unexpected_count() const { return unexpected_count_; }
  /// Oldest first.
  const auto& unexpected() const { return unexpected_; }
  bool has_unexpected() const { return unexpected_count_ != 0; }
  /// The earliest unexpected message that the pattern accepts, if any. It stays here.
  Unexpected* find(const Pattern& pattern);
  void keep(Unexpected::Owner message);
  Unexpected::Owner take(Unexpected& message);

 private:
  using Receives = List<Posted, &Posted::hook>;

  std::size_t bucket(const Partner* source, std::uint64_t tag, unsigned shift) const {
    return (((tag | loose_) + (reinterpret_cast<std::uintptr_t>(source) << 16)) *
            0x9e3779b97f4a7c15) >>
           shift;
  }
  static Posted* first_in(Receives& receives, const Partner* sender, std::uint64_t tag) {
    for (Posted& receive : receives) {
      if (receive.pattern.accepts(sender, tag)) [[likely]]
        return &receive;
    }
    return nullptr;
  }
  void file(Posted& receive) {
    const Pattern& pattern = receive.pattern;
    receives_[bucket(pattern.source, pattern.tag, receive_shift_)].push_back(receive);
  }

  Posted* match_wildcards(Posted* first, const Partner* sender, std::uint64_t tag);
  std::vector<Posted*> posted();
  void place(Posted& receive);
  bool hashable(std::uint64_t ignore);
  void rehash_receives(unsigned shift);
  void rehash_unexpected(unsigned shift);
  void index(Unexpected& message);

  std::uint64_t loose_ = 0;
  std::uint64_t last_order_ = 0;
  std::vector<Receives> receives_;
  unsigned receive_shift_ = 0;
  std::uint32_t any_source_count_ = 0;
  std::uint32_t wildcard_count_ = 0;
  std::size_t unexpected_count_ = 0;
  Receives wildcards_;

  List<Unexpected, &Unexpected::by_arrival> unexpected_;
  std::vector<List<Unexpected, &Unexpected::by_sender>> unexpected_by_sender_;
  std::vector<List<Unexpected, &Unexpected::by_tag>> unexpected_by_tag_;
  unsigned unexpected_shift_ = 0;
};

}  // namespace weft::msg
