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
  struct Callbacks {
    std::function<void()> on_event;     ///< On the service thread, when progress is needed.
    std::function<void(Time)> on_tick;  ///< From progress, whenever the timers run.
  };

  Engine(const EndpointOptions& options, Settings settings, Callbacks callbacks);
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

  /// One round of progress. True if it found anything to do. Timers run every few rounds.
  bool progress();
  /// The same, then hands out completions. If all is calm, express rounds may follow.
  std::size_t poll(std::span<Completion> out, Queues queues);

  /// A round that only delivers whole messages to plain receives, straight into `out`. It gives
  /// Endpoint::needs_poll if a full round is needed instead.
  template <typename Entry>
  [[gnu::always_inline]] std::size_t poll_express(std::span<Entry> out, Queues queues) {
    const std::uint64_t round = rounds() + 1;
    if (round >= express_until_.load(std::memory_order_relaxed)) [[unlikely]]
      return Endpoint::needs_poll;
    rounds_.store(round, std::memory_order_relaxed);

    Entry* next = out.data();
    Entry* const end = next + out.size();
    const bool took_all =
        transport_.offer([&](lane::Link & link, ByteView frame) __attribute__((always_inline)) {
          if (next == end || !Completions::includes(queues, Queues::receive)) [[unlikely]]
            return false;
          if (inbox_.try_deliver(owner_of(link), frame, *next)) [[likely]] {
            ++next;
            return true;
          }
          Entry* const first = next;
          next = deliver_bundle(link, frame, next, end);
          return next != first && link.taken == 0;
        });
    if (completions_.holds_express_sends() && Completions::includes(queues, Queues::send)) {
      next = completions_.take_express_sends(next, end);
    }
    return took_all || next != out.data() ? next - out.data() : Endpoint::needs_poll;
  }
  /// Anything but the express ways must call this, since it may leave work for a full round.
  void end_express() { express_until_.store(0, std::memory_order_relaxed); }

  /// Safe on any thread.
  std::uint64_t rounds() const { return rounds_.load(std::memory_order_relaxed); }
  void want_tick() {
    tick_wanted_.store(true, std::memory_order_relaxed);
    end_express();
  }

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
  static constexpr std::uint32_t rounds_per_tick = 256;

  static Correspondent& owner_of(const lane::Link& link) {
    return correspondent(*static_cast<peer::Peer*>(link.owner));
  }
  /// The express way for a frame of several messages, as far as it goes. Returns the next entry.
  template <typename Entry>
  [[gnu::noinline]] Entry* deliver_bundle(lane::Link& link, ByteView frame, Entry* next,
                                          Entry* end) {
    Correspondent& sender = owner_of(link);
    ByteView rest = untaken(link, frame);
    for (; next != end && rest.size() >= sizeof(Envelope); ++next) {
      const std::size_t size = load<std::uint16_t>(rest.data() + offsetof(PacketHeader, size));
      if (size > rest.size() || !inbox_.try_deliver(sender, rest.first(size), *next)) break;
      rest = rest.subspan(size);
    }
    if (!rest.empty()) link.taken = frame.size() - rest.size();
    return next;
  }
  static ByteView untaken(lane::Link& link, ByteView frame) {
    return frame.subspan(std::min<std::size_t>(std::exchange(link.taken, 0), frame.size()));
  }
  void dispatch(const lane::Arrival& arrival);
  void dispatch_any(Correspondent& sender, ByteView frame);
  bool handle(Correspondent& sender, const Packet& packet);
  bool handle_opening(Correspondent& sender, const Packet& packet);
  bool has_follow_up() {
    return outbox_.has_backlog() || intake_.has_work() || !transport_.finished_reads().empty() ||
           !transport_.roster().newly_failed().empty();
  }
  bool follow_up();
  void tick();

  std::atomic<std::uint64_t> rounds_{0};
  std::atomic<std::uint64_t> express_until_{0};
  std::uint64_t next_tick_ = 0;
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
  std::function<void(Time)> on_tick_;
};

}  // namespace weft::msg
