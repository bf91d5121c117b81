#include "core/msg/engine.hpp"

#include <thread>

#include "core/msg/idler.hpp"

namespace weft::msg {

Engine::Engine(const EndpointOptions& options, Settings settings, Callbacks callbacks)
    : settings_(std::move(settings)),
      regions_((options.regions != nullptr ? *options.regions : no_regions_).impl()),
      outbox_(transport_, completions_, regions_, settings_, rounds_),
      intake_(transport_, outbox_, regions_, statistics_),
      inbox_(transport_, completions_, outbox_, intake_, settings_, statistics_),
      initiator_(transport_, completions_, outbox_, intake_),
      responder_(transport_, completions_, outbox_, intake_, regions_),
      transport_({.settings = settings_,
                  .addresses = options.addresses->impl(),
                  .statistics = statistics_,
                  .factory = [] { return std::make_unique<Correspondent>(); },
                  .on_event = std::move(callbacks.on_event)}),
      on_tick_(std::move(callbacks.on_tick)) {
  transport_.roster().set_explaining(options.report_lost_peers);
}

bool Engine::progress() {
  end_express();
  bool worked = transport_.poll(batch_);
  if (worked) {
    for (const lane::Arrival& arrival : batch_) dispatch(arrival);
    batch_.clear();
    transport_.release();
  }
  rounds_.store(rounds() + 1, std::memory_order_relaxed);
  if (rounds() >= next_tick_ || tick_wanted_.load(std::memory_order_relaxed)) tick();
  if (has_follow_up()) worked |= follow_up();
  return worked;
}

std::size_t Engine::poll(std::span<Completion> out, Queues queues) {
  if (progress()) Idler::on_work();
  const std::size_t count = completions_.take(out, queues);
  if (!has_follow_up() && completions_.allows_express() && transport_.allow_offers()) {
    express_until_.store(next_tick_, std::memory_order_relaxed);
  }
  return count;
}

// Whole messages are most of the traffic, and need none of the general parser's checks.
void Engine::dispatch(const lane::Arrival& arrival) {
  Correspondent& sender = owner_of(*arrival.link);
  ByteView frame = untaken(*arrival.link, {arrival.data, arrival.size});
  while (frame.size() >= sizeof(Envelope) && !sender.failed()) {
    const auto envelope = load<Envelope>(frame.data());
    const std::size_t size = envelope.header.size;
    if (envelope.header.kind != PacketKind::message || size < sizeof envelope ||
        size > frame.size()) {
      break;
    }
    inbox_.on_message(sender, envelope, frame.subspan(sizeof envelope, size - sizeof envelope));
    frame = frame.subspan(size);
  }
  if (!frame.empty()) dispatch_any(sender, frame);
}

void Engine::dispatch_any(Correspondent& sender, ByteView frame) {
  Packet packet;
  while (!frame.empty() && !sender.failed()) {
    if (parse_packet(frame, packet) && handle(sender, packet)) continue;
    // The lanes are reliable, so whatever the packet stood for will never come again.
    ++statistics_.dropped_malformed;
    transport_.roster().fail(sender, Status::protocol_error,
                             "it sent a malformed packet; look for memory corruption in it");
    transport_.roster().explain(sender);
  }
}

bool Engine::handle(Correspondent& sender, const Packet& packet) {
  switch (packet.kind()) {
    case PacketKind::message:
      inbox_.on_message(sender, packet.opening.envelope, packet.payload);
      return true;
    case PacketKind::opening:
      return sender.stream == nullptr && handle_opening(sender, packet);
    case PacketKind::fragment:
      return intake_.on_fragment(sender, packet.payload);
    case PacketKind::done:
      return outbox_.on_done(sender, packet.control);
    case PacketKind::refuse:
      return intake_.on_refuse(sender, packet.control);
    case PacketKind::fetch:
      return outbox_.on_fetch(sender, packet.control);
    case PacketKind::share:
      return outbox_.on_share(sender, packet.control);
    case PacketKind::shared:
      return intake_.on_shared(sender, packet.control);
    case PacketKind::verify:
      return outbox_.on_verify(sender, packet.control);
    case PacketKind::verified:
      return intake_.on_verified(sender, packet.control);
    case PacketKind::throttle:
      sender.is_full = packet.control.code != 0;
      return true;
  }
  return false;
}

bool Engine::handle_opening(Correspondent& sender, const Packet& packet) {
  switch (packet.opening.purpose) {
    case Purpose::message:
      inbox_.on_opening(sender, packet);
      return true;
    case Purpose::write:
      responder_.on_write(sender, packet);
      return true;
    case Purpose::read:
      responder_.on_read(sender, packet);
      return true;
    case Purpose::atomic:
      responder_.on_atomic(sender, packet);
      return true;
    case Purpose::reply:
      return intake_.on_reply(sender, packet);
  }
  return false;
}

bool Engine::follow_up() {
  std::vector<std::uint32_t>& reads = transport_.finished_reads();
  bool worked = !reads.empty();
  for (const TransferId id : reads) intake_.on_read_finished(id);
  reads.clear();
  while (peer::Peer* failed = transport_.take_failed()) {
    outbox_.fail(correspondent(*failed));
    intake_.fail(correspondent(*failed));
    inbox_.fail(correspondent(*failed));
    worked = true;
  }
  if (intake_.has_work()) worked |= intake_.advance();
  if (outbox_.has_backlog()) worked |= outbox_.flush();
  return worked;
}

void Engine::tick() {
  tick_wanted_.store(false, std::memory_order_relaxed);
  next_tick_ = rounds() + rounds_per_tick;
  const Time now = Clock::now();
  on_tick_(now);
  transport_.tick(now);
  if (!transport_.housekeeping_due(now)) return;
  outbox_.mark_awaited();
  intake_.mark_awaited();
  inbox_.mark_awaited();
  transport_.housekeep(now);
}

Time Engine::prepare_sleep(Time now) {
  want_tick();
  if (progress()) return now;
  const Time deadline = transport_.prepare_sleep(now);
  return progress() ? now : deadline;
}

void Engine::close() {
  constexpr int spins_before_sleeping = 64;
  inbox_.close();
  transport_.wake();
  transport_.begin_close();
  for (int idle = 0;; ++idle) {
    want_tick();
    if (progress()) idle = 0;
    const bool owes = outbox_.has_backlog() || intake_.has_shared_copies();
    if (transport_.close_step(Clock::now(), owes)) return;
    if (idle > spins_before_sleeping) {
      std::this_thread::sleep_for(std::chrono::microseconds(std::min(idle, 1000)));
    } else if (idle > 0) {
      std::this_thread::yield();
    }
  }
}

void Engine::fail_all(std::string_view reason) {
  batch_.clear();
  peer::Roster& roster = transport_.roster();
  for (const auto& peer : roster.all()) roster.fail(*peer, Status::no_resources, reason);
}

Statistics Engine::statistics() {
  transport_.roster().update_statistics();
  return statistics_;
}

}  // namespace weft::msg
