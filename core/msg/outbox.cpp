// What enters the outbox, and how its transfers end. outbox_flush.cpp empties it.
#include "core/msg/outbox.hpp"

namespace weft::msg {
namespace {

/// What may wait for one peer in copies of the application's data, before it is told to retry.
constexpr std::size_t max_queued_bytes = 64 * 1024;
constexpr std::size_t max_queued_injects = 1024;

Operation operation_of_send(Flags flags) {
  return has(flags, Flags::tagged) ? Operation::tagged_send : Operation::send;
}

// In a ring, the receiver spins on the first cache line, which is therefore written last.
void write_whole_payload(std::byte* to, const Scatter& source) {
  const std::size_t size = source.size();
  if (!source.contiguous() || size > lane::ShmLane::best_in_place)
    return source.gather(0, size, to);
  if (size <= max_short_copy) return copy_short(to, source.start(), size);
  copy_mostly_short(to + max_short_copy, source.start() + max_short_copy, size - max_short_copy);
  std::memcpy(to, source.start(), max_short_copy);
}

}  // namespace

Outbox::Outbox(peer::Transport& transport, Completions& completions, RegionTable::Impl& regions,
               const Settings& settings, const std::atomic<std::uint64_t>& rounds)
    : transport_(transport),
      completions_(completions),
      regions_(regions),
      eager_limit_(std::clamp(settings.eager_limit, max_inject_size, max_eager_size)),
      shm_eager_limit_(std::clamp(settings.shm_eager_limit, max_inject_size, max_eager_size)),
      rounds_(rounds) {}

Status Outbox::admit(Correspondent& peer, Flags flags) {
  if (has(flags, Flags::inject)) {
    if (peer.failed() && !has(flags, Flags::report)) return transport_.roster().explain(peer);
    if (peer.queued.size() >= max_queued_bytes || peer.outgoing_count >= max_queued_injects) {
      return Status::again;
    }
  }
  return transfers_.has_room() ? Status::ok : Status::again;
}

Status Outbox::send(Correspondent& peer, const Send& send, const Scatter& source) {
  if (has(send.flags, Flags::inject) && source.size() > max_inject_size) return Status::too_large;
  if (const Status admitted = admit(peer, send.flags); admitted != Status::ok) return admitted;

  // Whether a send waits for its receive follows from sizes alone, never from timing: a program
  // that counts on buffering must not work on one day and hang on the next.
  const bool eager = source.size() <= (peer.is_full ? max_inject_size : eager_limit(peer));
  const bool offered = !eager || (source.contiguous() && prefers_single_copy(peer, source.size()));
  const bool synchronous = has(send.flags, Flags::synchronous);
  const bool wants_done = offered || synchronous || has(send.flags, Flags::confirm);
  if (!wants_done && send_whole(peer, send, source, 0)) {
    completions_.finish_send(send.context, operation_of_send(send.flags), send.flags);
    return Status::ok;
  }

  Outgoing& transfer = create(peer, Purpose::message);
  transfer.wants_done = wants_done;
  transfer.operation = operation_of_send(send.flags);
  transfer.context = send.context;
  transfer.flags = send.flags;
  if (wants_done && !offered && send_whole(peer, send, source, transfer.id)) {
    transfer.stage = Outgoing::Stage::awaiting;
    return Status::ok;
  }
  transfer.opening.envelope = envelope_of(send.flags, send.tag, send.data);
  if (offered || synchronous) {  // A plain offer is answered only once it is received.
    transfer.opening.envelope.header.flags |=
        PacketHeader::offered | (eager && !synchronous ? PacketHeader::eager : 0);
  }
  set_source(transfer, source, send.flags);
  submit(transfer);
  return Status::ok;
}

bool Outbox::send_whole(Correspondent& peer, const Send& send, const Scatter& source,
                        TransferId id) {
  const std::size_t size = sizeof(Envelope) + source.size();
  const auto write = [&](std::byte* to) {
    write_whole_payload(to + sizeof(Envelope), source);
    store_envelope(to, send.flags, source.size(), send.tag, send.data, id);
    count(peer, source.size());
  };
  const bool is_small = source.size() <= max_inject_size;
  const bool shares_a_frame = is_small && may_share_a_frame(send.flags) && note_send(peer);
  if (peer.backlog.is_linked() && (!shares_a_frame || peer.queued.size() >= bundle_size)) {
    flush(peer);
  }
  if (!peer.backlog.is_linked() && !shares_a_frame) {
    if (const lane::Frame frame = transport_.reserve(peer, size, sizeof(Envelope));
        frame.size() >= size) {
      write(frame.data());
      transport_.commit(peer, size);
      return true;
    }
  }
  // A send that is to be reported waits for a path, so that it can still report that none came.
  const bool may_queue = is_small && peer.outgoing.empty() &&
                         peer.queued.size() < max_queued_bytes &&
                         (peer.path != peer::Path::none || !has(send.flags, Flags::report));
  if (!may_queue || peer.failed()) return false;
  write(peer.queued.append(size));
  add_to_backlog(peer);
  return true;
}

void Outbox::send(Correspondent& peer, const Control& control) {
  if (peer.failed()) return;
  if (peer.queued.empty()) {
    if (const lane::Frame frame = transport_.reserve(peer, sizeof control); !frame.empty()) {
      store(frame.data(), control);
      return transport_.commit(peer, sizeof control);
    }
  }
  queue(peer, control);
}

void Outbox::confirm(Correspondent& peer, TransferId id) {
  if (!peer.failed()) queue(peer, {control_header(PacketKind::done, id)});
}

void Outbox::queue(Correspondent& peer, const Control& control) {
  store(peer.queued.append(sizeof control), control);
  add_to_backlog(peer);
}

void Outbox::send_status(Correspondent& peer, PacketKind kind, TransferId id, Status status) {
  send(peer, {.header = control_header(kind, id), .code = static_cast<std::uint32_t>(status)});
}

Outgoing& Outbox::create(Correspondent& peer, Purpose purpose) {
  Outgoing& transfer = transfers_.create(peer);
  transfer.opening.purpose = purpose;
  return transfer;
}

void Outbox::set_source(Outgoing& transfer, const Scatter& source, Flags flags) {
  transfer.opening.length = source.size();
  transfer.source = source;
  if (!has(flags, Flags::inject)) return;
  transfer.storage = source.copy();
  transfer.source = Scatter(transfer.storage);
}

void Outbox::submit(Outgoing& transfer) {
  Correspondent& peer = *transfer.peer;
  if (peer.failed()) return end(transfer, transport_.roster().explain(peer));
  const bool is_next = peer.outgoing.empty();
  enqueue(transfer);
  if (is_next) flush(peer);
}

void Outbox::enqueue(Outgoing& transfer) {
  transfer.peer->outgoing.push_back(transfer);
  ++transfer.peer->outgoing_count;
  add_to_backlog(*transfer.peer);
}

void Outbox::dequeue(Outgoing& transfer) {
  transfer.hook.unlink();
  --transfer.peer->outgoing_count;
}

void Outbox::add_to_backlog(Correspondent& peer) {
  if (!peer.backlog.is_linked()) backlog_.push_back(peer);
}

void Outbox::end(Outgoing& transfer, Status status) {
  if (transfer.operation == Operation::remote_read) {
    if (status == Status::ok) completions_.count(Operation::remote_read);
  } else if (transfer.operation) {
    completions_.finish({.context = transfer.context,
                         .peer = transport_.roster().id_of(*transfer.peer),
                         .operation = *transfer.operation,
                         .status = status},
                        transfer.flags);
  }
  if (transfer.hook.is_linked()) dequeue(transfer);
  transfers_.destroy(transfer);
}

void Outbox::end_fetched(Outgoing& transfer, std::uint64_t fetched, Status status) {
  if (transfer.opening.offered()) {
    transport_.roster().count_fetched(*transfer.peer, std::min(fetched, transfer.opening.length));
  }
  end(transfer, status);
}

bool Outbox::on_done(Correspondent& peer, const Control& done) {
  Outgoing* transfer = transfers_.find(done.header.id, peer, Outgoing::Stage::awaiting);
  if (transfer == nullptr) return false;
  end_fetched(*transfer, done.length, static_cast<Status>(done.code));
  return true;
}

// Nothing stops a peer from reading memory that was offered, so the read counts only if the region
// is still there afterwards.
bool Outbox::on_verify(Correspondent& peer, const Control& verify) {
  Outgoing* transfer = transfers_.find(verify.header.id, peer, Outgoing::Stage::awaiting);
  if (transfer == nullptr || !transfer->from_region()) return false;
  const bool stands =
      regions_.lease(transfer->ranges.view(), {.read = true}, transfer->admitted).has_value();
  const Status status = stands ? Status::ok : Status::access_denied;
  if (!stands) transfer->registration.revoke();
  end_fetched(*transfer, verify.length, status);
  send_status(peer, PacketKind::verified, verify.other, status);
  return true;
}

bool Outbox::on_fetch(Correspondent& peer, const Control& fetch) {
  Outgoing* transfer = transfers_.find(fetch.header.id, peer, Outgoing::Stage::awaiting);
  if (transfer == nullptr || !transfer->opening.offered() ||
      fetch.length > transfer->opening.length) {
    return false;
  }
  transfer->opening = {.length = fetch.length, .reply_to = fetch.other, .purpose = Purpose::reply};
  transfer->stage = Outgoing::Stage::opening;
  transfer->registration = {};
  enqueue(*transfer);
  return true;
}

bool Outbox::on_share(Correspondent& peer, const Control& share) {
  // Having lost the ticket, the transfer may be over already.
  if (!transport_.claim_peers_ticket(peer, share.code)) return true;
  const Outgoing* transfer = transfers_.find(share.header.id, peer, Outgoing::Stage::awaiting);
  if (transfer == nullptr || transfer->from_region() || !transfer->source.contiguous() ||
      share.offset > transfer->source.size() ||
      share.length > transfer->source.size() - share.offset) {
    return false;
  }
  const bool copied = lane::ShmLane::copy_to(*peer.shm, transfer->source.start() + share.offset,
                                             share.address, share.length);
  send_status(peer, PacketKind::shared, share.other, copied ? Status::ok : Status::system_error);
  return true;
}

void Outbox::fail(Correspondent& peer) {
  if (!peer.queued.empty() && !peer.left_in_order) transport_.roster().explain(peer);
  peer.queued = {};
  peer.backlog.unlink();
  transfers_.for_each([&](Outgoing& transfer) {
    if (transfer.peer != &peer) return;
    // A peer that was only stopped could still read through an XRC QP that its neighbours keep.
    transfer.registration.revoke();
    end(transfer, transport_.roster().explain(peer));
  });
}

void Outbox::mark_awaited() {
  for (Correspondent& peer : backlog_) peer.awaited = true;
  transfers_.for_each([](Outgoing& transfer) { transfer.peer->awaited = true; });
}

}  // namespace weft::msg
