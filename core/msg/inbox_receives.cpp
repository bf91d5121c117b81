// What happens to a receive: it finds a held message, waits, or is withdrawn.
#include "core/msg/inbox.hpp"

namespace weft::msg {

Status Inbox::post(Correspondent* source, const Receive& receive, const Scatter& sink) {
  const bool multi = has(receive.flags, Flags::multi_receive);
  const bool looks = has(receive.flags, Flags::peek | Flags::claim);
  if ((multi && (looks || !sink.contiguous())) || (has(receive.flags, Flags::discard) && !looks)) {
    return Status::invalid_argument;
  }
  if (has(receive.flags, Flags::peek)) {
    peek(source, receive);
    return Status::ok;
  }
  if (!intake_.has_room()) return Status::again;
  if (has(receive.flags, Flags::claim)) return receive_claimed(receive, sink);

  Matcher& matcher = matcher_for(has(receive.flags, Flags::tagged));
  Posted& posted = prepare_any(source, receive, sink);
  const Pattern pattern = posted.pattern;
  Held* held = matcher.holds_any() ? matcher.find(pattern) : nullptr;
  if (held == nullptr || multi) matcher.post(posted);
  while (held != nullptr) {
    deliver(posted, matcher.take(*held));
    held = posted.hook.is_linked() ? matcher.find(pattern) : nullptr;
  }
  if (source != nullptr && source->failed() && posted.hook.is_linked()) {
    withdraw(posted, transport_.roster().explain(*source));
  }
  return Status::ok;
}

Posted& Inbox::prepare_any(Correspondent* source, const Receive& receive, const Scatter& sink) {
  if (spare_ == nullptr) {
    tagged_.reserve(receives_.size() + 1);
    untagged_.reserve(receives_.size() + 1);
    recycle(receives_.emplace_back());
  }
  Posted& posted = prepare(pattern_of(source, receive), receive.context, receive.flags);
  posted.sink = sink;
  const bool is_plain = posted.sink.contiguous() && has(receive.flags, Flags::report) &&
                        !has(receive.flags, Flags::multi_receive);
  posted.express_room = is_plain ? posted.sink.size() + 1 : 0;
  return posted;
}

void Inbox::peek(Correspondent* source, const Receive& receive) {
  Matcher& matcher = matcher_for(has(receive.flags, Flags::tagged));
  Held* held = matcher.holds_any() ? matcher.find(pattern_of(source, receive)) : nullptr;
  Completion answer{.context = receive.context, .operation = operation_of(receive.flags)};
  if (held == nullptr) {
    answer.tag = receive.tag;
    answer.peer = receive.peer;
    answer.status = Status::not_found;
    // Whoever probes in a loop is waiting as surely as one who has posted a receive.
    if (source != nullptr) source->awaited = true;
    if (source != nullptr && source->failed()) answer.status = transport_.roster().explain(*source);
    return completions_.queue(answer);
  }

  answer.length = held->length;
  answer.data = held->data;
  answer.tag = held->tag;
  answer.peer = transport_.roster().id_of(*held->sender);
  answer.has_data = held->has_data;
  completions_.queue(answer);
  if (has(receive.flags, Flags::discard)) {
    discard(matcher.take(*held));
  } else if (has(receive.flags, Flags::claim)) {
    claimed_.emplace(receive.context, matcher.take(*held));
  }
}

Status Inbox::receive_claimed(const Receive& receive, const Scatter& sink) {
  auto entry = claimed_.extract(receive.context);
  if (entry.empty()) return Status::not_found;
  Held::Owner& held = entry.mapped();
  if (!has(receive.flags, Flags::discard)) {
    deliver(prepare_any(nullptr, receive, sink), std::move(held));
    return Status::ok;
  }
  completions_.queue({.context = receive.context,
                      .data = held->data,
                      .tag = held->tag,
                      .peer = transport_.roster().id_of(*held->sender),
                      .operation = operation_of(receive.flags),
                      .has_data = held->has_data});
  discard(std::move(held));
  return Status::ok;
}

void Inbox::withdraw(Posted& receive, Status status) {
  Matcher::remove(receive);
  Correspondent* source = receive.pattern.source;
  const Completion completion{
      .context = receive.context,
      .tag = receive.pattern.tag,
      .peer = source == nullptr ? any_peer : transport_.roster().id_of(*source),
      .operation = operation_of(receive.flags),
      .status = status};
  if (has(receive.flags, Flags::multi_receive)) {
    ++receive.unfinished;
    return complete(completion, receive.flags, &receive);
  }
  completions_.finish(completion, receive.flags);
  recycle(receive);
}

Status Inbox::cancel(void* context) {
  const auto find = [&]() -> Posted* {
    const auto found = by_context_.find(context);
    if (found == by_context_.end()) return nullptr;
    Posted* receive = found->second;
    return receive->hook.is_linked() && receive->context == context ? receive : nullptr;
  };
  Posted* receive = find();
  if (receive == nullptr) {
    by_context_.clear();
    for (Posted& posted : receives_) {
      if (posted.hook.is_linked()) by_context_.emplace(posted.context, &posted);
    }
    receive = find();
  }
  if (receive == nullptr) return Status::not_found;
  withdraw(*receive, Status::cancelled);
  return Status::ok;
}

void Inbox::fail(Correspondent& peer) {
  for (Posted& receive : receives_) {
    if (receive.hook.is_linked() && receive.pattern.source == &peer) {
      withdraw(receive, transport_.roster().explain(peer));
    }
  }
}

void Inbox::mark_awaited() {
  for (Posted& receive : receives_) {
    if (receive.hook.is_linked() && receive.pattern.source != nullptr) {
      receive.pattern.source->awaited = true;
    }
  }
}

void Inbox::close() {
  for (Posted& receive : receives_) {
    if (receive.hook.is_linked()) Matcher::remove(receive);
  }
}

}  // namespace weft::msg
