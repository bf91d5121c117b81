#pragma once

#include <deque>
#include <unordered_map>

#include "core/msg/matcher.hpp"
#include "core/protocol/transfer_receiver.hpp"

namespace weft::msg {

using protocol::Incoming;

/// The free entries of a poller's array.
template <typename Entry>
struct Output {
  Entry* next = nullptr;
  Entry* end = nullptr;
};

/// Brings messages and receives together, whichever comes first.
class Inbox final : private protocol::Recipient {
 public:
  Inbox(peer::Transport& transport, protocol::Completions& completions, protocol::Outbox& outbox,
        protocol::TransferReceiver& receiver, const Settings& settings, Statistics& statistics);

  /// A reported, tagged receive, if it can only wait.
  [[gnu::always_inline]] bool try_post(const Pattern& pattern, iovec buffer, void* context) {
    if (!tagged_.is_plain(pattern.ignore) || spare_ == nullptr ||
        (pattern.source != nullptr && pattern.source->failed())) [[unlikely]] {
      return false;
    }
    Posted& posted = prepare(pattern, context, Flags::tagged | Flags::report);
    posted.sink.assign({&buffer, 1});
    posted.plain_capacity = buffer.iov_len + 1;
    tagged_.post_plain(posted);
    return true;
  }
  /// Any receive. `source` is null for any sender. The bytes go to `sink`.
  Status post(Partner* source, const Receive& receive, const Scatter& sink);
  Status cancel(void* context);

  /// Completes the message's receive in `out` if it can, and otherwise does nothing.
  template <typename Entry>
  [[gnu::always_inline]] bool try_complete(Partner& sender, const protocol::Message& message,
                                           Output<Entry>& out) {
    Posted* receive = matcher_for(message.is_tagged).match(&sender, message.tag);
    const std::size_t size = message.bytes.size();
    if (receive == nullptr || size >= receive->plain_capacity || out.next == out.end ||
        (std::is_same_v<Entry, Completion> && sender.id == any_peer)) [[unlikely]] {
      return false;
    }
    Entry& entry = *out.next++;
    if constexpr (std::is_same_v<Entry, Receipt>) {
      entry.kind = message.has_data ? Receipt::Kind::received_with_data : Receipt::Kind::received;
    } else {
      protocol::assign(entry, {.peer = sender.id,
                               .operation = Operation::tagged_receive,
                               .has_data = message.has_data});
    }
    std::byte* const buffer = receive->sink.start();
    entry.context = receive->context;
    entry.length = size;
    entry.buffer = buffer;
    entry.data = message.data;
    entry.tag = message.tag;
    Matcher::remove(*receive);
    recycle(*receive);
    copy_mostly_short(buffer, message.bytes.data(), size);
    return true;
  }
  void on_message(Partner& sender, const protocol::Message& message);
  void on_first(Partner& sender, const protocol::Packet& packet);

  void set_multi_receive_minimum(std::size_t size) { multi_receive_minimum_ = size; }
  void fail(Partner& peer);
  void mark_awaited();
  /// Calls `visit` with each tagged receive that waits for a message.
  template <typename Visit>
  void for_each_posted(Visit visit, std::size_t most_slots = SIZE_MAX) const {
    for (std::size_t slot = 0; slot < std::min(receives_.size(), most_slots); ++slot) {
      const Posted& receive = receives_[slot];
      if (receive.hook.is_linked() && has(receive.flags, Flags::tagged)) visit(receive);
    }
  }
  const Matcher& tagged() const { return tagged_; }
  /// The last peek, if it has found nothing.
  struct Miss {
    std::uint64_t source = 0;  ///< Its endpoint, or 0 for any.
    std::uint64_t tag = 0;
    std::uint64_t ignore = 0;
  };
  std::optional<Miss> take_miss() { return std::exchange(miss_, std::nullopt); }
  /// Forgets all receives, so that their buffers are left alone.
  void close();

 private:
  /// What a receive learns of a message.
  struct Arrival {
    Partner* sender;
    std::uint64_t tag;
    std::uint64_t data;
    std::uint64_t length;
    bool has_data;
  };
  /// Where a matched message goes and how its end is told.
  struct Delivery {
    Scatter sink;
    Completion completion;
    Flags flags;
    Posted* multi_receive;
  };

  static Arrival arrival_of(Partner& sender, const protocol::Message& message,
                            std::uint64_t length) {
    return {&sender, message.tag, message.data, length, message.has_data};
  }
  static Arrival arrival_of(const Unexpected& kept) {
    return {kept.sender, kept.tag, kept.data, kept.length, kept.has_data};
  }
  static Operation operation_of(Flags flags) {
    return has(flags, Flags::tagged) ? Operation::tagged_receive : Operation::receive;
  }
  Completion completion_of(const Posted& receive, const Arrival& message) {
    return {.context = receive.context,
            .buffer = receive.sink.start(),
            .length = message.length,
            .data = message.data,
            .tag = message.tag,
            .peer = transport_.peers().id_of(*message.sender),
            .operation = operation_of(receive.flags),
            .has_data = message.has_data};
  }
  Matcher& matcher_for(bool tagged) { return tagged ? tagged_ : untagged_; }
  [[gnu::always_inline]] Posted& prepare(const Pattern& pattern, void* context, Flags flags) {
    Posted& posted = *spare_;
    spare_ = posted.next_spare;
    posted.pattern.source = pattern.source;
    posted.pattern.tag = pattern.tag;
    posted.pattern.ignore = pattern.ignore;
    posted.context = context;
    posted.flags = flags;
    return posted;
  }
  static Pattern pattern_of(Partner* source, const Receive& receive) {
    if (!has(receive.flags, Flags::tagged)) return {source};
    return {source, receive.tag, receive.ignore};
  }
  void recycle(Posted& receive) { receive.next_spare = std::exchange(spare_, &receive); }

  void peek(Partner* source, const Receive& receive);
  Status receive_claimed(const Receive& receive, const Scatter& sink);
  Posted& prepare_any(Partner* source, const Receive& receive, const Scatter& sink);
  void withdraw(Posted& receive, Status status);

  Status on_end(Incoming& transfer) override;
  Delivery bind(Posted& receive, const Arrival& message);
  Incoming& begin_delivery(const Delivery& delivery, Partner& sender);
  void deliver(Posted& receive, Unexpected::Owner message);
  void complete(Completion completion, Flags flags, Posted* multi_receive);
  static Unexpected::Owner create_unexpected(const Arrival& message, std::size_t payload_size);
  void keep(Unexpected::Owner message, bool tagged);
  void discard(Unexpected::Owner message);
  void account_keep(const Unexpected& message);
  void account_release(const Unexpected& message);

  peer::Transport& transport_;
  protocol::Completions& completions_;
  protocol::Outbox& outbox_;
  protocol::TransferReceiver& receiver_;
  Statistics& statistics_;
  Posted* spare_ = nullptr;
  std::deque<Posted> receives_;
  Matcher tagged_;
  Matcher untagged_;
  std::unordered_map<protocol::TransferId, Unexpected::Owner> arriving_;
  std::unordered_multimap<void*, Unexpected::Owner> claimed_;
  std::unordered_map<void*, Posted*> by_context_;  // For cancel; checked, and rebuilt on a miss.
  std::size_t multi_receive_minimum_ = 64;
  std::size_t unexpected_bytes_ = 0;
  std::size_t unexpected_limit_;
  std::vector<Partner*> told_full_;
  std::optional<Miss> miss_;
};

}  // namespace weft::msg
