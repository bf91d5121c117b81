#pragma once

#include <array>
#include <span>

#include "core/base/ring.hpp"
#include "weft/endpoint.hpp"

namespace weft::protocol {

/// An assignment that makes no temporary. Copying one would stall on the stores that built it.
[[gnu::always_inline]] inline void assign(Completion& to, const Completion& from) {
  to.context = from.context;
  to.buffer = from.buffer;
  to.length = from.length;
  to.data = from.data;
  to.tag = from.tag;
  to.peer = from.peer;
  to.overflow = from.overflow;
  to.operation = from.operation;
  to.status = from.status;
  to.has_data = from.has_data;
  to.released = from.released;
  to.by_atomic = from.by_atomic;
}

[[gnu::always_inline]] inline void report_send(Completion& entry, void* context) {
  assign(entry, {.context = context, .operation = Operation::tagged_send});
}

[[gnu::always_inline]] inline void report_send(Receipt& entry, void* context) {
  entry = {.context = context, .kind = Receipt::Kind::sent};
}

/// An endpoint's two completion queues and its counters.
class Completions {
 public:
  /// Counts an operation that has ended, and queues it if it failed or `flags` ask for that.
  [[gnu::always_inline]] void finish(const Completion& completion, Flags flags) {
    const bool succeeded = completion.status == Status::ok;
    if (succeeded && has(flags, Flags::as_receipt) && has(flags, Flags::report) &&
        completion.operation < Operation::receive && sent_.empty()) {
      plain_sends_.push(completion.context);
      eventful_ = true;
    } else if (has(flags, Flags::report) || !succeeded) {
      queue(completion);
    }
    count(completion.operation, succeeded);
  }

  /// The same for a send that succeeded at once.
  void finish_send(void* context, Operation operation, Flags flags) {
    if (operation != Operation::tagged_send || !has(flags, Flags::report) || !sent_.empty()) {
      return finish({.context = context, .operation = operation}, flags);
    }
    plain_sends_.push(context);
    eventful_ = true;
    count(operation);
  }

  /// Queues something that no counter counts, such as the answer to a peek.
  [[gnu::always_inline]] void queue(const Completion& completion) {
    if (untagged_aside_ && (completion.operation == Operation::send ||
                            completion.operation == Operation::receive)) [[unlikely]] {
      return untagged_.push(completion);
    }
    assign((completion.operation < Operation::receive ? sent_ : received_).append(), completion);
    eventful_ = true;
    may_bypass_ = false;
  }

  [[gnu::always_inline]] void count(Operation operation, bool succeeded = true) {
    if (Counter* counter = counters_[static_cast<std::size_t>(operation)]) [[unlikely]] {
      (succeeded ? counter->succeeded : counter->failed).fetch_add(1, std::memory_order_release);
      eventful_ = true;
    }
  }

  /// Whether queue_plain_send may be used.
  bool has_room_for_plain_send() const { return !plain_sends_.full() && sent_.empty(); }
  void queue_plain_send(void* context) { plain_sends_.append_within_capacity() = context; }
  bool holds_plain_sends() const { return !plain_sends_.empty(); }
  template <typename Entry>
  [[gnu::always_inline]] Entry* take_plain_sends(Entry* next, Entry* end) {
    for (; next != end && holds_plain_sends(); ++next) report_send(*next, plain_sends_.pop());
    return next;
  }
  /// Whether a tagged receive may go straight to the poller, with nothing to overtake or count.
  bool may_bypass() const { return may_bypass_; }

  [[gnu::always_inline]] std::size_t take(std::span<Completion> out, Queues queues) {
    std::size_t count = 0;
    if (includes(queues, Queues::receive)) {
      while (!received_.empty() && count != out.size())
        assign(out[count++], received_.pop_in_place());
    }
    if (includes(queues, Queues::send)) {
      count = take_plain_sends(out.data() + count, out.data() + out.size()) - out.data();
      while (!sent_.empty() && count != out.size()) assign(out[count++], sent_.pop_in_place());
    }
    review_bypass();
    return count;
  }

  bool holds_any(Queues queues) const {
    return (includes(queues, Queues::receive) && !received_.empty()) ||
           (includes(queues, Queues::send) && (!sent_.empty() || holds_plain_sends()));
  }

  /// Keeps the waiting completions from naming whoever gets this id next.
  void forget(PeerId peer) {
    for (Ring<Completion>* queue : {&received_, &sent_}) {
      for (std::uint32_t index = 0; index != queue->size(); ++index) {
        if ((*queue)[index].peer == peer) (*queue)[index].peer = any_peer;
      }
    }
  }

  void set_counter(Operation operation, Counter* counter) {
    counters_.at(static_cast<std::size_t>(operation)) = counter;
    review_bypass();
  }

  /// From now on, the completions of untagged messages go to untagged(), and not to the poller.
  void set_untagged_aside() { untagged_aside_ = true; }
  Ring<Completion>& untagged() { return untagged_; }

  bool counts_remote_accesses() const {
    return counters_[static_cast<std::size_t>(Operation::remote_write)] != nullptr ||
           counters_[static_cast<std::size_t>(Operation::remote_read)] != nullptr;
  }

  /// Something that a sleeping application may be waiting for has happened.
  void note_event() { eventful_ = true; }
  bool take_events() { return std::exchange(eventful_, false); }

  static bool includes(Queues queues, Queues one) {
    return (static_cast<unsigned>(queues) & static_cast<unsigned>(one)) != 0;
  }

 private:
  void review_bypass() {
    may_bypass_ = received_.empty() && sent_.empty() &&
                  counters_[static_cast<std::size_t>(Operation::tagged_receive)] == nullptr;
  }

  Ring<Completion> received_;
  Ring<Completion> sent_;
  Ring<void*> plain_sends_;  // Contexts of tagged sends, all older than those in sent_.
  bool eventful_ = false;
  bool may_bypass_ = true;
  bool untagged_aside_ = false;
  std::array<Counter*, operation_count> counters_{};
  Ring<Completion> untagged_;
};

}  // namespace weft::protocol
