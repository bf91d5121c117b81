#include "core/msg/inbox.hpp"

namespace weft::msg {
namespace {

using protocol::PacketKind;

std::size_t footprint(const Unexpected& message) {
  return sizeof message + (message.request != 0 ? sizeof(memory::RemoteBuffer) : message.length);
}

}  // namespace

Inbox::Inbox(peer::Transport& transport, protocol::Completions& completions,
             protocol::Outbox& outbox, protocol::TransferReceiver& receiver,
             const Settings& settings, Statistics& statistics)
    : transport_(transport),
      completions_(completions),
      outbox_(outbox),
      receiver_(receiver),
      statistics_(statistics),
      unexpected_limit_(settings.unexpected_limit) {}

void Inbox::on_message(Partner& sender, const protocol::Message& message) {
  Posted* const receive = matcher_for(message.is_tagged).match(&sender, message.tag);
  const ByteView bytes = message.bytes;
  const Arrival arrival = arrival_of(sender, message, bytes.size());
  protocol::TransferId to_confirm = message.id;
  if (receive == nullptr) {
    Unexpected::Owner kept = create_unexpected(arrival, bytes.size());
    copy_bytes(kept->payload(), bytes.data(), bytes.size());
    if (message.is_synchronous) kept->awaits_fin = std::exchange(to_confirm, 0);
    keep(std::move(kept), message.is_tagged);
  } else if (bytes.size() < receive->plain_capacity) {
    copy_bytes(receive->sink.start(), bytes.data(), bytes.size());
    completions_.finish(completion_of(*receive, arrival), Flags::report);
    Matcher::remove(*receive);
    recycle(*receive);
  } else {
    const Delivery delivery = bind(*receive, arrival);
    delivery.sink.fill(0, bytes);
    complete(delivery.completion, delivery.flags, delivery.multi_receive);
  }
  if (to_confirm != 0) outbox_.confirm(sender, to_confirm);
}

void Inbox::on_first(Partner& sender, const protocol::Packet& packet) {
  const protocol::Message start = packet.message();
  const Arrival message = arrival_of(sender, start, packet.head.length);
  if (Posted* receive = matcher_for(start.is_tagged).match(&sender, start.tag)) {
    return receiver_.begin(begin_delivery(bind(*receive, message), sender), packet);
  }
  if (packet.head.is_request_to_send() && packet.head.eager()) {
    Unexpected::Owner kept = create_unexpected(message, message.length);
    if (receiver_.rendezvous().copy_now(sender, packet, kept->payload())) {
      return keep(std::move(kept), start.is_tagged);
    }
  }
  if (packet.head.is_request_to_send()) {
    Unexpected::Owner kept = create_unexpected(message, sizeof packet.remote);
    kept->request = start.id;
    store(kept->payload(), packet.remote);
    return keep(std::move(kept), start.is_tagged);
  }
  // It is matched again when it is whole. No later message of its sender can come before that.
  Incoming& transfer = receiver_.create(sender, *this);
  Unexpected& kept = *(arriving_[transfer.id] = create_unexpected(message, message.length));
  transfer.sink = {kept.payload(), message.length};
  transfer.flags = start.is_tagged ? Flags::tagged : Flags::none;
  receiver_.begin(transfer, packet);
}

Status Inbox::on_end(Incoming& transfer) {
  const auto arrived = arriving_.extract(transfer.id);
  if (arrived.empty()) {
    transfer.completion.peer = transport_.peers().id_of(*transfer.peer);  // It may be removed.
    if (transfer.status != Status::ok) {
      transfer.completion.status = transfer.status;
      transfer.completion.length = transfer.completion.overflow = 0;
    }
    complete(transfer.completion, transfer.flags, static_cast<Posted*>(transfer.note));
  } else if (transfer.status == Status::ok) {
    Unexpected::Owner& kept = arrived.mapped();
    const bool tagged = has(transfer.flags, Flags::tagged);
    if (Posted* receive = matcher_for(tagged).match(kept->sender, kept->tag)) {
      account_keep(*kept);
      deliver(*receive, std::move(kept));
    } else {
      keep(std::move(kept), tagged);
    }
  }
  return transfer.status;
}

Inbox::Delivery Inbox::bind(Posted& receive, const Arrival& message) {
  Delivery delivery{receive.sink, completion_of(receive, message), receive.flags, nullptr};
  Completion& completion = delivery.completion;
  if (message.length > receive.sink.size()) {
    completion.status = Status::truncated;
    completion.length = receive.sink.size();
    completion.overflow = message.length - completion.length;
  }

  bool used_up = true;
  if (has(receive.flags, Flags::multi_receive)) {
    delivery.sink = {receive.sink.start(), completion.length};
    delivery.multi_receive = &receive;
    ++receive.unfinished;
    receive.sink = {receive.sink.start() + completion.length,
                    receive.sink.size() - completion.length};
    used_up = receive.sink.size() < std::max<std::size_t>(multi_receive_minimum_, 1);
  }
  if (used_up && receive.hook.is_linked()) Matcher::remove(receive);
  if (delivery.multi_receive == nullptr) recycle(receive);
  return delivery;
}

Incoming& Inbox::begin_delivery(const Delivery& delivery, Partner& sender) {
  Incoming& transfer = receiver_.create(sender, *this);
  transfer.sink = delivery.sink;
  transfer.completion = delivery.completion;
  transfer.flags = delivery.flags;
  transfer.note = delivery.multi_receive;
  return transfer;
}

void Inbox::deliver(Posted& receive, Unexpected::Owner message) {
  const Delivery delivery = bind(receive, arrival_of(*message));
  account_release(*message);
  if (message->request != 0) {
    return receiver_.rendezvous().begin(begin_delivery(delivery, *message->sender),
                                        message->request, message->length,
                                        load<memory::RemoteBuffer>(message->payload()));
  }
  delivery.sink.fill(0, {message->payload(), message->length});
  if (message->awaits_fin != 0) {
    outbox_.send_status(*message->sender, PacketKind::fin, message->awaits_fin, Status::ok);
  }
  complete(delivery.completion, delivery.flags, delivery.multi_receive);
}

// A multi-receive buffer is released by the last message to finish, not the last to start.
void Inbox::complete(Completion completion, Flags flags, Posted* multi_receive) {
  if (multi_receive != nullptr && --multi_receive->unfinished == 0 &&
      !multi_receive->hook.is_linked()) {
    completion.released = true;
    flags |= Flags::report;
    recycle(*multi_receive);
  }
  completions_.finish(completion, flags);
}

Unexpected::Owner Inbox::create_unexpected(const Arrival& message, std::size_t payload_size) {
  Unexpected::Owner kept = Unexpected::create(payload_size);
  kept->sender = message.sender;
  kept->tag = message.tag;
  kept->data = message.data;
  kept->length = message.length;
  kept->has_data = message.has_data;
  return kept;
}

void Inbox::keep(Unexpected::Owner message, bool tagged) {
  Partner& sender = *message->sender;
  account_keep(*message);
  statistics_.unexpected_bytes_peak =
      std::max<std::uint64_t>(statistics_.unexpected_bytes_peak, unexpected_bytes_);
  matcher_for(tagged).keep(std::move(message));
  completions_.note_event();
  if (unexpected_bytes_ > unexpected_limit_ && !sender.failed() &&
      !std::exchange(sender.told_full, true)) {
    told_full_.push_back(&sender);
    outbox_.send(sender, {.header = control_header(PacketKind::throttle, 0), .code = 1});
  }
}

void Inbox::discard(Unexpected::Owner message) {
  account_release(*message);
  const protocol::TransferId waiting =
      message->request != 0 ? message->request : message->awaits_fin;
  if (waiting != 0) outbox_.send_status(*message->sender, PacketKind::fin, waiting, Status::ok);
}

void Inbox::account_keep(const Unexpected& message) {
  ++message.sender->unexpected;
  unexpected_bytes_ += footprint(message);
}

void Inbox::account_release(const Unexpected& message) {
  --message.sender->unexpected;
  unexpected_bytes_ -= footprint(message);
  if (unexpected_bytes_ > unexpected_limit_ / 2) return;
  for (Partner* sender : told_full_) {
    sender->told_full = false;
    outbox_.send(*sender, {.header = control_header(PacketKind::throttle, 0), .code = 0});
  }
  told_full_.clear();
}

Status Inbox::post(Partner* source, const Receive& receive, const Scatter& sink) {
  const bool multi = has(receive.flags, Flags::multi_receive);
  const bool looks = has(receive.flags, Flags::peek | Flags::claim);
  if ((multi && (looks || !sink.contiguous())) || (has(receive.flags, Flags::discard) && !looks)) {
    return Status::invalid_argument;
  }
  if (has(receive.flags, Flags::peek)) {
    peek(source, receive);
    return Status::ok;
  }
  if (!receiver_.has_room()) return Status::again;
  if (has(receive.flags, Flags::claim)) return receive_claimed(receive, sink);

  Matcher& matcher = matcher_for(has(receive.flags, Flags::tagged));
  Posted& posted = prepare_any(source, receive, sink);
  const Pattern pattern = posted.pattern;
  Unexpected* kept = matcher.has_unexpected() ? matcher.find(pattern) : nullptr;
  if (kept == nullptr || multi) matcher.post(posted);
  while (kept != nullptr) {
    deliver(posted, matcher.take(*kept));
    kept = posted.hook.is_linked() ? matcher.find(pattern) : nullptr;
  }
  if (source != nullptr && source->failed() && posted.hook.is_linked()) {
    withdraw(posted, transport_.peers().explain(*source));
  }
  return Status::ok;
}

Posted& Inbox::prepare_any(Partner* source, const Receive& receive, const Scatter& sink) {
  if (spare_ == nullptr) {
    tagged_.reserve(receives_.size() + 1);
    untagged_.reserve(receives_.size() + 1);
    recycle(receives_.emplace_back());
  }
  Posted& posted = prepare(pattern_of(source, receive), receive.context, receive.flags);
  posted.sink = sink;
  const bool is_plain = posted.sink.contiguous() && has(receive.flags, Flags::report) &&
                        !has(receive.flags, Flags::multi_receive);
  posted.plain_capacity = is_plain ? posted.sink.size() + 1 : 0;
  return posted;
}

void Inbox::peek(Partner* source, const Receive& receive) {
  Matcher& matcher = matcher_for(has(receive.flags, Flags::tagged));
  Unexpected* kept = matcher.has_unexpected() ? matcher.find(pattern_of(source, receive)) : nullptr;
  Completion answer{.context = receive.context, .operation = operation_of(receive.flags)};
  if (kept == nullptr) {
    answer.tag = receive.tag;
    answer.peer = receive.peer;
    answer.status = Status::not_found;
    // Whoever probes in a loop is waiting as surely as one who has posted a receive.
    if (source != nullptr) source->silence.awaited = true;
    miss_ = {source != nullptr ? source->address.endpoint : 0, receive.tag, receive.ignore};
    if (source != nullptr && source->failed()) answer.status = transport_.peers().explain(*source);
    return completions_.queue(answer);
  }

  miss_.reset();
  answer.length = kept->length;
  answer.data = kept->data;
  answer.tag = kept->tag;
  answer.peer = transport_.peers().id_of(*kept->sender);
  answer.has_data = kept->has_data;
  completions_.queue(answer);
  if (has(receive.flags, Flags::discard)) {
    discard(matcher.take(*kept));
  } else if (has(receive.flags, Flags::claim)) {
    claimed_.emplace(receive.context, matcher.take(*kept));
  }
}

Status Inbox::receive_claimed(const Receive& receive, const Scatter& sink) {
  auto entry = claimed_.extract(receive.context);
  if (entry.empty()) return Status::not_found;
  Unexpected::Owner& kept = entry.mapped();
  if (!has(receive.flags, Flags::discard)) {
    deliver(prepare_any(nullptr, receive, sink), std::move(kept));
    return Status::ok;
  }
  completions_.queue({.context = receive.context,
                      .data = kept->data,
                      .tag = kept->tag,
                      .peer = transport_.peers().id_of(*kept->sender),
                      .operation = operation_of(receive.flags),
                      .has_data = kept->has_data});
  discard(std::move(kept));
  return Status::ok;
}

void Inbox::withdraw(Posted& receive, Status status) {
  Matcher::remove(receive);
  Partner* source = receive.pattern.source;
  const Completion completion{
      .context = receive.context,
      .tag = receive.pattern.tag,
      .peer = source == nullptr ? any_peer : transport_.peers().id_of(*source),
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

void Inbox::fail(Partner& peer) {
  std::erase(told_full_, &peer);
  for (Posted& receive : receives_) {
    if (receive.hook.is_linked() && receive.pattern.source == &peer) {
      withdraw(receive, transport_.peers().explain(peer));
    }
  }
}

void Inbox::mark_awaited() {
  for (Posted& receive : receives_) {
    if (receive.hook.is_linked() && receive.pattern.source != nullptr) {
      receive.pattern.source->silence.awaited = true;
    }
  }
}

void Inbox::close() {
  for (Posted& receive : receives_) {
    if (receive.hook.is_linked()) Matcher::remove(receive);
  }
}

}  // namespace weft::msg
