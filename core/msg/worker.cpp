#include "core/msg/worker.hpp"

#include <thread>

#include "core/msg/idler.hpp"

namespace weft::msg {

using protocol::Packet;
using protocol::PacketKind;
using protocol::Purpose;

Worker::Worker(const EndpointOptions& options, Settings settings, Callbacks callbacks)
    : settings_(std::move(settings)),
      regions_((options.regions != nullptr ? *options.regions : no_regions_).impl()),
      outbox_(transport_, completions_, regions_),
      rendezvous_(transport_, outbox_, regions_, settings_),
      eager_(transport_, completions_, outbox_, rendezvous_, rounds_),
      receiver_(transport_, outbox_, regions_, statistics_),
      inbox_(transport_, completions_, outbox_, receiver_, settings_, statistics_),
      waker_(transport_),
      initiator_(transport_, completions_, outbox_, rendezvous_, receiver_, waker_, statistics_),
      grantor_(transport_, completions_, outbox_, waker_, regions_),
      responder_(transport_, completions_, outbox_, rendezvous_, receiver_, regions_),
      transport_({.settings = settings_,
                  .addresses = options.addresses->impl(),
                  .statistics = statistics_,
                  .factory = [] { return std::make_unique<Partner>(); },
                  .on_event = callbacks.on_event}),
      callbacks_(std::move(callbacks)) {
  transport_.peers().set_explaining(options.report_lost_peers);
}

bool Worker::progress() {
  want_chores();
  run_round(Output<Completion>{});
  return has_worked_;
}

void Worker::note_work() {
  worked_ = true;
  want_chores();
}

// Its answer bounds one sender's turn.
bool Worker::on_packets(Partner& sender, ByteView frame) {
  constexpr std::uint32_t frames_per_turn = 32;
  note_work();
  ++sender.frames;
  while (!frame.empty() && !sender.failed()) {
    const ByteView first = protocol::first_packet(frame);
    if (protocol::Message message; parse_plain_message(first, message)) {
      frame = frame.subspan(first.size());
      inbox_.on_message(sender, message);
    } else if (Packet packet; !parse_packet(frame, packet) || !on_packet(sender, packet)) {
      // The lanes are reliable, so whatever the packet stood for will never come again.
      ++statistics_.dropped_malformed;
      transport_.peers().fail(sender, Status::protocol_error,
                              "it sent a malformed packet; look for memory corruption in it");
      transport_.peers().explain(sender);
    }
  }
  return ++queued_frames_ % frames_per_turn != 0;
}

bool Worker::on_packet(Partner& sender, const Packet& packet) {
  switch (packet.kind()) {
    case PacketKind::message:
      inbox_.on_message(sender, packet.message());
      return true;
    case PacketKind::first:
      return sender.stream == nullptr && on_first(sender, packet);
    case PacketKind::fragment:
      return receiver_.on_fragment(sender, packet.payload);
    case PacketKind::fin:
      return rendezvous_.on_fin(sender, packet.control);
    case PacketKind::reject:
      return receiver_.on_reject(sender, packet.control);
    case PacketKind::clear_to_send:
      return rendezvous_.on_clear_to_send(sender, packet.control);
    case PacketKind::share:
      return rendezvous_.on_share(sender, packet.control);
    case PacketKind::shared:
      return receiver_.rendezvous().on_shared(sender, packet.control);
    case PacketKind::verify:
      return rendezvous_.on_verify(sender, packet.control);
    case PacketKind::verified:
      return receiver_.rendezvous().on_verified(sender, packet.control);
    case PacketKind::throttle:
      sender.is_full = packet.control.code != 0;
      return true;
    case PacketKind::revoke:
      return initiator_.direct().on_revoke(sender, packet.control);
    case PacketKind::revoked:
      grantor_.on_revoked(sender, packet.control.length);
      return true;
    case PacketKind::assisted:
      return initiator_.direct().copies().on_assisted(sender, packet.payload);
    case PacketKind::grant:
      return initiator_.direct().on_grant(sender, load<protocol::Grant>(packet.payload.data()));
    case PacketKind::assist:
      return responder_.on_assist(sender, packet.payload);
    case PacketKind::word_atomic:
      return responder_.on_word_atomic(sender, load<protocol::WordAtomic>(packet.payload.data()));
    case PacketKind::inquiry:
      if (watcher_ != nullptr) watcher_->on_inquiry(sender.address, packet.control.length);
      return true;
    case PacketKind::word_result:
      return initiator_.on_word_result(sender, load<protocol::WordResult>(packet.payload.data()));
  }
  return false;
}

bool Worker::on_first(Partner& sender, const Packet& packet) {
  // The grant goes ahead of the answer, so that it serves the next access.
  if (packet.head.wants_grant() && packet.ranges.count != 0) {
    grantor_.on_request(sender, packet.ranges.items[0]);
  }
  switch (packet.head.purpose) {
    case Purpose::message:
      inbox_.on_first(sender, packet);
      return true;
    case Purpose::write:
      responder_.on_write(sender, packet);
      return true;
    case Purpose::read:
      responder_.on_read(sender, packet);
      return true;
    case Purpose::atomic:
    case Purpose::batch:
      responder_.on_atomic(sender, packet);
      return true;
    case Purpose::reply:
      return receiver_.on_reply(sender, packet);
  }
  return false;
}

void Worker::do_chores() {
  if (rounds() >= next_tick_ || tick_wanted_.load(std::memory_order_relaxed)) tick();
  worked_ |= transport_.progress(*this);
  while (peer::Peer* failed = transport_.take_failed()) {
    outbox_.fail(protocol::partner(*failed));
    receiver_.fail(protocol::partner(*failed));
    inbox_.fail(protocol::partner(*failed));
    initiator_.fail(protocol::partner(*failed));
    grantor_.fail(protocol::partner(*failed));
    if (sideband_) sideband_->on_failure(protocol::partner(*failed));
    worked_ = true;
  }
  worked_ |= receiver_.rendezvous().progress();
  worked_ |= initiator_.direct().rdma().progress();
  if (outbox_.has_backlog()) worked_ |= outbox_.flush();
  if (sideband_) worked_ |= sideband_->progress();
  const bool has_more =
      is_blocked() || transport_.has_work() || tick_wanted_.load(std::memory_order_relaxed);
  chores_due_.store(has_more ? 0 : next_tick_, std::memory_order_relaxed);
  if (worked_) Idler::on_work();
  has_worked_ = std::exchange(worked_, false);
}

void Worker::tick() {
  tick_wanted_.store(false, std::memory_order_relaxed);
  const std::uint64_t polls = rounds() + rounds_per_tick - next_tick_;
  next_tick_ += polls;
  const Time now = Clock::now();
  if (callbacks_.on_tick(now) && watcher_ != nullptr)
    watcher_->on_poll(now, Idler::fruitless() >= polls ? polls : 0);
  transport_.tick(now);
  waker_.tick(now);
  worked_ |= initiator_.direct().copies().tick();
  if (!transport_.housekeeping_due(now)) return;
  outbox_.mark_awaited();
  receiver_.mark_awaited();
  inbox_.mark_awaited();
  initiator_.mark_awaited();
  if (sideband_) sideband_->mark_awaited();
  transport_.housekeep(now,
                       [](peer::Peer& peer) { return protocol::partner(peer).unexpected == 0; });
}

Time Worker::prepare_sleep(Time now) {
  want_tick();
  if (progress()) return now;
  const Time deadline = std::min(transport_.prepare_sleep(now), waker_.deadline());
  want_tick();  // This second one also takes back every invitation.
  return progress() ? now : deadline;
}

void Worker::close() {
  constexpr int spins_before_sleeping = 64;
  inbox_.close();
  transport_.wake();
  transport_.begin_close();
  for (int idle = 0;; ++idle) {
    want_tick();
    if (progress()) idle = 0;
    const bool owes = outbox_.has_backlog() || receiver_.rendezvous().has_shared_copies() ||
                      !initiator_.direct().is_idle();
    if (transport_.close_step(Clock::now(), owes)) return;
    if (idle > spins_before_sleeping) {
      std::this_thread::sleep_for(std::chrono::microseconds(std::min(idle, 1000)));
    } else if (idle > 0) {
      std::this_thread::yield();
    }
  }
}

void Worker::fail_all(std::string_view reason) {
  want_chores();
  peer::PeerTable& peers = transport_.peers();
  for (const auto& peer : peers.all()) peers.fail(*peer, Status::no_resources, reason);
}

Statistics Worker::statistics() {
  transport_.peers().update_statistics();
  return statistics_;
}

RailReport Worker::rails() {
  transport_.peers().update_statistics();
  return transport_.network() != nullptr ? transport_.network()->rails().report() : RailReport{};
}

}  // namespace weft::msg
