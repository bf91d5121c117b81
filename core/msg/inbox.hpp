#pragma once

#include <deque>
#include <unordered_map>

#include "core/msg/intake.hpp"

namespace weft::msg {

/// Brings messages and receives together, whichever comes first.
class Inbox final : private Recipient {
 public:
  Inbox(peer::Transport& transport, Completions& completions, Outbox& outbox, Intake& intake,
        const Settings& settings, Statistics& statistics);

  /// The express way for a reported, tagged receive, if it can only wait.
  [[gnu::always_inline]] bool try_post(const Pattern& pattern, iovec buffer, void* context) {
    if (!tagged_.is_plain(pattern.ignore) || spare_ == nullptr ||
        (pattern.source != nullptr && pattern.source->failed())) [[unlikely]] {
      return false;
    }
    Posted& posted = prepare(pattern, context, Flags::tagged | Flags::report);
    posted.sink.assign({&buffer, 1});
    posted.express_room = buffer.iov_len + 1;
    tagged_.post_plain(posted);
    return true;
  }
  /// Any receive. `source` is null for any sender. The bytes go to `sink`.
  Status post(Correspondent* source, const Receive& receive, const Scatter& sink);
  Status cancel(void* context);

  /// The express way for a frame that is one tagged message with a plain receive waiting. The
  /// completion, or the receipt, goes straight to the caller.
  template <typename Entry>
  [[gnu::always_inline]] bool try_deliver(Correspondent& sender, ByteView frame, Entry& entry) {
    if (frame.size() < sizeof(Envelope)) [[unlikely]]
      return false;
    const auto header = load<std::uint64_t>(frame.data());
    constexpr std::uint64_t data_bit = header_word({}, PacketHeader::has_data, 0);
    if ((header | data_bit) != header_word(PacketKind::message,
                                           PacketHeader::tagged | PacketHeader::has_data,
                                           frame.size())) [[unlikely]] {
      return false;
    }
    const std::size_t size = frame.size() - sizeof(Envelope);
    const auto tag = load<std::uint64_t>(frame.data() + offsetof(Envelope, tag));
    Posted* receive = tagged_.match(&sender, tag);
    if (receive == nullptr || size >= receive->express_room) [[unlikely]]
      return false;
    std::byte* const buffer = receive->sink.start();
    const bool has_data = (header & data_bit) != 0;
    if constexpr (std::is_same_v<Entry, Receipt>) {
      entry.kind = has_data ? Receipt::Kind::received_with_data : Receipt::Kind::received;
    } else {
      if (sender.id == any_peer) return false;
      assign(entry,
             {.peer = sender.id, .operation = Operation::tagged_receive, .has_data = has_data});
    }
    entry.context = receive->context;
    entry.length = size;
    entry.buffer = buffer;
    entry.data = load<std::uint64_t>(frame.data() + offsetof(Envelope, data));
    entry.tag = tag;
    Matcher::remove(*receive);
    recycle(*receive);
    copy_mostly_short(buffer, frame.data() + sizeof(Envelope), size);
    return true;
  }
  void on_message(Correspondent& sender, const Envelope& envelope, ByteView bytes);
  void on_opening(Correspondent& sender, const Packet& packet);

  void set_multi_receive_minimum(std::size_t size) { multi_receive_minimum_ = size; }
  void fail(Correspondent& peer);
  void mark_awaited();
  /// Forgets all receives, so that their buffers are left alone.
  void close();

 private:
  /// What a receive learns of a message.
  struct Arrival {
    Correspondent* sender;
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

  static Arrival arrival_of(Correspondent& sender, const Envelope& envelope, std::uint64_t length) {
    return {&sender, envelope.tag, envelope.data, length,
            (envelope.header.flags & PacketHeader::has_data) != 0};
  }
  static Arrival arrival_of(const Held& held) {
    return {held.sender, held.tag, held.data, held.length, held.has_data};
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
            .peer = transport_.roster().id_of(*message.sender),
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
  static Pattern pattern_of(Correspondent* source, const Receive& receive) {
    if (!has(receive.flags, Flags::tagged)) return {source};
    return {source, receive.tag, receive.ignore};
  }
  void recycle(Posted& receive) { receive.next_spare = std::exchange(spare_, &receive); }

  // Receives, in inbox_receives.cpp.
  void peek(Correspondent* source, const Receive& receive);
  Status receive_claimed(const Receive& receive, const Scatter& sink);
  Posted& prepare_any(Correspondent* source, const Receive& receive, const Scatter& sink);
  void withdraw(Posted& receive, Status status);

  // Messages, in inbox.cpp.
  bool deliver_whole(const Arrival& message, bool tagged, ByteView bytes);
  Status on_end(Incoming& transfer) override;
  Delivery bind(Posted& receive, const Arrival& message);
  Incoming& begin_delivery(const Delivery& delivery, Correspondent& sender);
  void deliver(Posted& receive, Held::Owner message);
  void complete(Completion completion, Flags flags, Posted* multi_receive);
  static Held::Owner create_held(const Arrival& message, std::size_t payload_size);
  void hold(Held::Owner message, bool tagged);
  void discard(Held::Owner message);
  void account_release(const Held& message);

  peer::Transport& transport_;
  Completions& completions_;
  Outbox& outbox_;
  Intake& intake_;
  Statistics& statistics_;
  Posted* spare_ = nullptr;
  std::deque<Posted> receives_;
  Matcher tagged_;
  Matcher untagged_;
  std::unordered_multimap<void*, Held::Owner> claimed_;
  std::unordered_map<void*, Posted*> by_context_;  // For cancel; checked, and rebuilt on a miss.
  std::size_t multi_receive_minimum_ = 64;
  std::size_t held_bytes_ = 0;
  std::size_t held_limit_;
  std::vector<Correspondent*> told_full_;
};

}  // namespace weft::msg
