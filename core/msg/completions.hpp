#pragma once

#include <array>
#include <span>

#include "core/base/ring.hpp"
#include "weft/endpoint.hpp"

namespace weft::msg {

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
    if (has(flags, Flags::report) || !succeeded) queue(completion);
    count(completion.operation, succeeded);
  }

  /// The same for a send that succeeded at once.
  void finish_send(void* context, Operation operation, Flags flags) {
    if (operation != Operation::tagged_send || !has(flags, Flags::report) || !sent_.empty()) {
      return finish({.context = context, .operation = operation}, flags);
    }
    express_sent_.push(context);
    eventful_ = true;
    count(operation);
  }

  /// Queues something that no counter counts, such as the answer to a peek.
  [[gnu::always_inline]] void queue(const Completion& completion) {
    assign((completion.operation < Operation::receive ? sent_ : received_).append(), completion);
    eventful_ = true;
  }

  [[gnu::always_inline]] void count(Operation operation, bool succeeded = true) {
    if (Counter* counter = counters_[static_cast<std::size_t>(operation)]) [[unlikely]] {
      (succeeded ? counter->succeeded : counter->failed).fetch_add(1, std::memory_order_release);
      eventful_ = true;
    }
  }

  /// Whether queue_express_send may be used.
  bool has_room_for_express_send() const { return !express_sent_.full() && sent_.empty(); }
  void queue_express_send(void* context) { express_sent_.append_within_capacity() = context; }
  bool holds_express_sends() const { return !express_sent_.empty(); }
  template <typename Entry>
  [[gnu::always_inline]] Entry* take_express_sends(Entry* next, Entry* end) {
    for (; next != end && holds_express_sends(); ++next) report_send(*next, express_sent_.pop());
    return next;
  }
  /// Whether an express round may hand out receives without overtaking or miscounting any.
  bool allows_express() const {
    return received_.empty() && sent_.empty() &&
           counters_[static_cast<std::size_t>(Operation::tagged_receive)] == nullptr;
  }

  [[gnu::always_inline]] std::size_t take(std::span<Completion> out, Queues queues) {
    std::size_t count = 0;
    if (includes(queues, Queues::receive)) {
      while (!received_.empty() && count != out.size())
        assign(out[count++], received_.pop_in_place());
    }
    if (includes(queues, Queues::send)) {
      count = take_express_sends(out.data() + count, out.data() + out.size()) - out.data();
      while (!sent_.empty() && count != out.size()) assign(out[count++], sent_.pop_in_place());
    }
    return count;
  }

  bool holds_any(Queues queues) const {
    return (includes(queues, Queues::receive) && !received_.empty()) ||
           (includes(queues, Queues::send) && (!sent_.empty() || holds_express_sends()));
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
  }

  /// Something that a sleeping application may be waiting for has happened.
  void note_event() { eventful_ = true; }
  bool take_events() { return std::exchange(eventful_, false); }

  static bool includes(Queues queues, Queues one) {
    return (static_cast<unsigned>(queues) & static_cast<unsigned>(one)) != 0;
  }

 private:
  Ring<Completion> received_;
  Ring<Completion> sent_;
  Ring<void*> express_sent_;  // Contexts of tagged sends, all older than those in sent_.
  bool eventful_ = false;
  std::array<Counter*, operation_count> counters_{};
};

}  // namespace weft::msg
