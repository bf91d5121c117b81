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

  /// `source` is null for any sender.
  [[gnu::always_inline]] Status post(Correspondent* source, const Receive& receive) {
    Matcher& matcher = matcher_for(has(receive.flags, Flags::tagged));
    if (has(receive.flags, uncommon) || receive.segments.size() != 1 || matcher.holds_any() ||
        spare_.empty() || (source != nullptr && source->failed())) [[unlikely]] {
      return post_slowly(source, receive);
    }
    matcher.post(prepare(source, receive));
    return Status::ok;
  }
  Status cancel(void* context);

  [[gnu::always_inline]] void on_message(Correspondent& sender, const Envelope& envelope,
                                         ByteView bytes) {
    const bool tagged = (envelope.header.flags & PacketHeader::tagged) != 0;
    Posted* receive = matcher_for(tagged).match(&sender, envelope.tag);
    if (receive == nullptr || has(receive->flags, Flags::multi_receive) ||
        !receive->sink.contiguous() || bytes.size() > receive->sink.size()) [[unlikely]] {
      return on_uncommon_message(sender, envelope, bytes, receive);
    }
    copy_bytes(receive->sink.start(), bytes.data(), bytes.size());
    completions_.finish(completion_of(*receive, arrival_of(sender, envelope, bytes.size())),
                        receive->flags);
    Matcher::remove(*receive);
    recycle(*receive);
  }
  void on_opening(Correspondent& sender, const Packet& packet);

  void set_multi_receive_minimum(std::size_t size) { multi_receive_minimum_ = size; }
  void fail(Correspondent& peer);
  void mark_awaited();
  /// Forgets all receives, so that their buffers are left alone.
  void close();

 private:
  static constexpr Flags uncommon =
      Flags::peek | Flags::claim | Flags::discard | Flags::multi_receive;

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
  Posted& prepare(Correspondent* source, const Receive& receive) {
    Posted& posted = *spare_.back();
    spare_.pop_back();
    posted.pattern = pattern_of(source, receive);
    posted.context = receive.context;
    posted.flags = receive.flags;
    posted.sink.assign(receive.segments);
    return posted;
  }
  static Pattern pattern_of(Correspondent* source, const Receive& receive) {
    if (!has(receive.flags, Flags::tagged)) return {source};
    return {source, receive.tag, receive.ignore};
  }
  void recycle(Posted& receive) { spare_.push_back(&receive); }

  // Receives, in inbox_receives.cpp.
  Status post_slowly(Correspondent* source, const Receive& receive);
  void peek(Correspondent* source, const Receive& receive);
  Status receive_claimed(const Receive& receive);
  Posted& prepare_any(Correspondent* source, const Receive& receive);
  void withdraw(Posted& receive, Status status);

  // Messages, in inbox.cpp.
  void on_uncommon_message(Correspondent& sender, Envelope envelope, ByteView bytes,
                           Posted* receive);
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
  std::vector<Posted*> spare_;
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
