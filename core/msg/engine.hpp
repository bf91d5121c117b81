#pragma once

#include <atomic>
#include <functional>

#include "core/msg/inbox.hpp"
#include "core/msg/initiator.hpp"
#include "core/msg/responder.hpp"

namespace weft::msg {

/// An endpoint without its lock: it owns the parts, hands them packets, and runs their timers.
class Engine {
 public:
  /// `on_event` is called on the service thread when progress is needed.
  Engine(const EndpointOptions& options, Settings settings, std::function<void()> on_event);
  Result<> open() { return transport_.open(); }

  peer::Transport& transport() { return transport_; }
  Completions& completions() { return completions_; }
  Outbox& outbox() { return outbox_; }
  Inbox& inbox() { return inbox_; }
  Initiator& initiator() { return initiator_; }

  /// Null if the address table has no such peer.
  Correspondent* find(PeerId id) {
    return static_cast<Correspondent*>(transport_.roster().get(id));
  }
  /// Null too if the peer has not been used yet.
  Correspondent* known(PeerId id) {
    return static_cast<Correspondent*>(transport_.roster().known(id));
  }

  /// One round. True if it found anything to do. Timers run every few rounds.
  [[gnu::always_inline]] bool progress() {
    bool worked = transport_.poll(batch_);
    if (worked) {
      for (const lane::Arrival& arrival : batch_) dispatch(arrival);
      batch_.clear();
      transport_.release();
    }
    const std::uint32_t round = rounds_.load(std::memory_order_relaxed) + 1;
    rounds_.store(round, std::memory_order_relaxed);
    if (round % rounds_per_tick == 0 || tick_wanted_.load(std::memory_order_relaxed)) [[unlikely]] {
      tick();
    }
    if (has_follow_up()) worked |= follow_up();
    return worked;
  }

  /// Safe on any thread.
  std::uint32_t rounds() const { return rounds_.load(std::memory_order_relaxed); }
  void want_tick() { tick_wanted_.store(true, std::memory_order_relaxed); }

  /// Arms the transport's descriptors. Gives the time by which to make progress again, which is
  /// `now` if there was work after all.
  Time prepare_sleep(Time now);
  /// Whether something waits for room on a lane, of which no descriptor tells.
  bool is_blocked() const { return outbox_.has_backlog() || intake_.has_work(); }

  /// Delivers what is queued and takes leave of the peers, for a bounded time.
  void close();
  /// After an exception, which may have left a packet half handled.
  void fail_all(std::string_view reason);
  Statistics statistics();

 private:
  static constexpr std::uint32_t rounds_per_tick = 64;

  [[gnu::always_inline]] void dispatch(const lane::Arrival& arrival) {
    Correspondent& sender = correspondent(*static_cast<peer::Peer*>(arrival.link->owner));
    ByteView frame{arrival.data, arrival.size};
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
  void dispatch_any(Correspondent& sender, ByteView frame);
  bool handle(Correspondent& sender, const Packet& packet);
  bool handle_opening(Correspondent& sender, const Packet& packet);
  bool has_follow_up() {
    return outbox_.has_backlog() || intake_.has_work() || !transport_.finished_reads().empty() ||
           !transport_.roster().newly_failed().empty();
  }
  bool follow_up();
  void tick();

  std::atomic<std::uint32_t> rounds_{0};
  std::atomic<bool> tick_wanted_{false};
  Settings settings_;
  Statistics statistics_;
  RegionTable no_regions_;
  RegionTable::Impl& regions_;
  Completions completions_;
  // These come before the transport so that they outlive its queue pairs: their transfers hold
  // registrations that the HCA may be using.
  Outbox outbox_;
  Intake intake_;
  Inbox inbox_;
  Initiator initiator_;
  Responder responder_;
  peer::Transport transport_;
  lane::Batch batch_;
};

}  // namespace weft::msg
