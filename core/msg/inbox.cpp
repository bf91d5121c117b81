// What happens to a message: it is delivered, or held until its receive is posted.
#include "core/msg/inbox.hpp"

namespace weft::msg {
namespace {

std::size_t footprint(const Held& message) {
  return sizeof message + (message.offer != 0 ? sizeof(peer::Exposure) : message.length);
}

bool is_tagged(const Envelope& envelope) {
  return (envelope.header.flags & PacketHeader::tagged) != 0;
}

}  // namespace

Inbox::Inbox(peer::Transport& transport, Completions& completions, Outbox& outbox, Intake& intake,
             const Settings& settings, Statistics& statistics)
    : transport_(transport),
      completions_(completions),
      outbox_(outbox),
      intake_(intake),
      statistics_(statistics),
      held_limit_(settings.unexpected_limit) {}

void Inbox::on_message(Correspondent& sender, const Envelope& envelope, ByteView bytes) {
  const Arrival message = arrival_of(sender, envelope, bytes.size());
  TransferId to_confirm = envelope.header.id;
  if (!deliver_whole(message, is_tagged(envelope), bytes)) {
    Held::Owner held = create_held(message, bytes.size());
    copy_bytes(held->payload(), bytes.data(), bytes.size());
    if ((envelope.header.flags & PacketHeader::synchronous) != 0) {
      held->awaits_done = std::exchange(to_confirm, 0);
    }
    hold(std::move(held), is_tagged(envelope));
  }
  if (to_confirm != 0) outbox_.confirm(sender, to_confirm);
}

[[gnu::always_inline]] inline bool Inbox::deliver_whole(const Arrival& message, bool tagged,
                                                        ByteView bytes) {
  Posted* receive = matcher_for(tagged).match(message.sender, message.tag);
  if (receive == nullptr) return false;
  if (bytes.size() < receive->express_room) [[likely]] {
    copy_bytes(receive->sink.start(), bytes.data(), bytes.size());
    completions_.finish(completion_of(*receive, message), Flags::report);
    Matcher::remove(*receive);
    recycle(*receive);
  } else {
    const Delivery delivery = bind(*receive, message);
    delivery.sink.fill(0, bytes);
    complete(delivery.completion, delivery.flags, delivery.multi_receive);
  }
  return true;
}

void Inbox::on_opening(Correspondent& sender, const Packet& packet) {
  const Envelope& envelope = packet.opening.envelope;
  const Arrival message = arrival_of(sender, envelope, packet.opening.length);
  if (Posted* receive = matcher_for(is_tagged(envelope)).match(&sender, envelope.tag)) {
    return intake_.begin(begin_delivery(bind(*receive, message), sender), packet);
  }
  if (packet.opening.offered() && packet.opening.eager()) {
    Held::Owner held = create_held(message, message.length);
    if (intake_.copy_now(sender, packet, held->payload())) {
      return hold(std::move(held), is_tagged(envelope));
    }
  }
  if (packet.opening.offered()) {
    Held::Owner held = create_held(message, sizeof packet.exposure);
    held->offer = envelope.header.id;
    store(held->payload(), packet.exposure);
    return hold(std::move(held), is_tagged(envelope));
  }
  // It is matched again when it is whole. No later message of its sender can come before that.
  Incoming& transfer = intake_.create(sender, *this);
  transfer.held = create_held(message, message.length);
  transfer.sink = {transfer.held->payload(), message.length};
  transfer.opening = packet.opening;
  intake_.begin(transfer, packet);
}

Status Inbox::on_end(Incoming& transfer) {
  if (transfer.held == nullptr) {
    transfer.completion.peer = transport_.roster().id_of(*transfer.peer);  // It may be removed.
    if (transfer.status != Status::ok) {
      transfer.completion.status = transfer.status;
      transfer.completion.length = transfer.completion.overflow = 0;
    }
    complete(transfer.completion, transfer.flags, transfer.multi_receive);
  } else if (transfer.status == Status::ok) {
    const Held& held = *transfer.held;
    const bool tagged = is_tagged(transfer.opening.envelope);
    if (Posted* receive = matcher_for(tagged).match(held.sender, held.tag)) {
      held_bytes_ += footprint(held);
      deliver(*receive, std::move(transfer.held));
    } else {
      hold(std::move(transfer.held), tagged);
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

Incoming& Inbox::begin_delivery(const Delivery& delivery, Correspondent& sender) {
  Incoming& transfer = intake_.create(sender, *this);
  transfer.sink = delivery.sink;
  transfer.completion = delivery.completion;
  transfer.flags = delivery.flags;
  transfer.multi_receive = delivery.multi_receive;
  return transfer;
}

void Inbox::deliver(Posted& receive, Held::Owner message) {
  const Delivery delivery = bind(receive, arrival_of(*message));
  account_release(*message);
  if (message->offer != 0) {
    return intake_.pull(begin_delivery(delivery, *message->sender), message->offer, message->length,
                        load<peer::Exposure>(message->payload()));
  }
  delivery.sink.fill(0, {message->payload(), message->length});
  if (message->awaits_done != 0) {
    outbox_.send_status(*message->sender, PacketKind::done, message->awaits_done, Status::ok);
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

Held::Owner Inbox::create_held(const Arrival& message, std::size_t payload_size) {
  Held::Owner held = Held::create(payload_size);
  held->sender = message.sender;
  held->tag = message.tag;
  held->data = message.data;
  held->length = message.length;
  held->has_data = message.has_data;
  return held;
}

void Inbox::hold(Held::Owner message, bool tagged) {
  Correspondent& sender = *message->sender;
  held_bytes_ += footprint(*message);
  statistics_.unexpected_bytes_peak =
      std::max<std::uint64_t>(statistics_.unexpected_bytes_peak, held_bytes_);
  matcher_for(tagged).hold(std::move(message));
  completions_.note_event();
  if (held_bytes_ > held_limit_ && !std::exchange(sender.told_full, true)) {
    told_full_.push_back(&sender);
    outbox_.send(sender, {.header = control_header(PacketKind::throttle, 0), .code = 1});
  }
}

void Inbox::discard(Held::Owner message) {
  account_release(*message);
  const TransferId waiting = message->offer != 0 ? message->offer : message->awaits_done;
  if (waiting != 0) outbox_.send_status(*message->sender, PacketKind::done, waiting, Status::ok);
}

void Inbox::account_release(const Held& message) {
  held_bytes_ -= footprint(message);
  if (held_bytes_ > held_limit_ / 2) return;
  for (Correspondent* sender : told_full_) {
    sender->told_full = false;
    outbox_.send(*sender, {.header = control_header(PacketKind::throttle, 0), .code = 0});
  }
  told_full_.clear();
}

}  // namespace weft::msg
