#pragma once

#include <atomic>
#include <functional>

#include "core/msg/inbox.hpp"
#include "core/msg/sideband.hpp"
#include "core/protocol/eager.hpp"
#include "core/protocol/grantor.hpp"
#include "core/protocol/initiator.hpp"
#include "core/protocol/responder.hpp"

namespace weft::msg {

/// An endpoint without its lock: it owns the protocols, hands them packets, and runs their timers.
///
/// A round of progress polls the lanes, and then does chores if any are due: the timers every few
/// hundred rounds, and whatever an earlier call or packet has left. So a round that only delivers
/// messages to waiting receives makes one test for all the rest.
class Worker final : private lane::FrameSink {
 public:
  struct Callbacks {
    std::function<void()> on_event;  ///< On the service thread, when progress is needed.
    /// From progress, whenever the timers run. True if that is the application's doing.
    std::function<bool(Time)> on_tick;
    std::function<void()> on_stranded;  ///< See check_for_stranded.
  };

  /// Told of what a monitor needs, under the endpoint's lock.
  class Watcher {
   public:
    /// The application is polling. It comes every few hundred rounds, and after each yield.
    /// `fruitless_polls` are those since the last call, or 0 if any of them found work.
    virtual void on_poll(Time now, std::uint64_t fruitless_polls) = 0;
    virtual void on_inquiry(const lane::EndpointAddress& inquirer, std::uint64_t patience_ms) = 0;

   protected:
    ~Watcher() = default;
  };

  Worker(const EndpointOptions& options, Settings settings, Callbacks callbacks);
  Result<> open() { return transport_.open(); }

  peer::Transport& transport() { return transport_; }
  protocol::Completions& completions() { return completions_; }
  protocol::Outbox& outbox() { return outbox_; }
  protocol::EagerSender& eager() { return eager_; }
  protocol::Initiator& initiator() { return initiator_; }
  protocol::Grantor& grantor() { return grantor_; }
  RegionTable::Impl& regions() { return regions_; }
  Inbox& inbox() { return inbox_; }
  void set_watcher(Watcher* watcher) { watcher_ = watcher; }
  Statistics& counts() { return statistics_; }
  std::unique_ptr<Sideband>& sideband() { return sideband_; }

  /// Null if the address table has no such peer.
  Partner* find(PeerId id) { return static_cast<Partner*>(transport_.peers().get(id)); }
  /// Null too if the peer has not been used yet.
  Partner* known(PeerId id) { return static_cast<Partner*>(transport_.peers().known(id)); }

  /// One round of progress. Tagged receives that it completes go straight to `out` while there is
  /// room, and the rest to the queues. Returns the next free entry.
  template <typename Entry>
  [[gnu::always_inline]] Entry* run_round(Output<Entry> out) noexcept {
    try {
      auto visit = [&](lane::Link & link, ByteView frame) __attribute__((always_inline)) {
        return on_frame(partner_of(link), frame, out);
      };
      if (transport_.poll(visit)) [[unlikely]]
        note_work();
      const std::uint64_t round = rounds() + 1;
      rounds_.store(round, std::memory_order_relaxed);
      if (round >= chores_due_.load(std::memory_order_relaxed)) [[unlikely]]
        do_chores();
    } catch (const std::exception& error) {
      fail_all(error.what());
    }
    return out.next;
  }
  /// The same with no poller. True if it found anything to do.
  bool progress();
  /// Any call that may leave work behind must make this one.
  void want_chores() { chores_due_.store(0, std::memory_order_relaxed); }
  /// Call after a send whose caller need not poll again. It may be waiting for room on a lane.
  void check_for_stranded() {
    if (outbox_.has_backlog()) callbacks_.on_stranded();
  }

  /// Safe on any thread.
  std::uint64_t rounds() const { return rounds_.load(std::memory_order_relaxed); }
  void want_tick() {
    tick_wanted_.store(true, std::memory_order_relaxed);
    want_chores();
  }

  /// Arms the transport's descriptors. Gives the time by which to make progress again, which is
  /// `now` if there was work after all.
  Time prepare_sleep(Time now);
  /// Whether something waits for room on a lane, of which no descriptor tells.
  bool is_blocked() {
    return outbox_.has_backlog() || receiver_.rendezvous().has_work() ||
           initiator_.direct().rdma().has_work() || (sideband_ && sideband_->is_blocked());
  }

  /// Delivers what is queued and takes leave of the peers, for a bounded time.
  void close();
  /// After an exception, which may have left a packet half handled.
  void fail_all(std::string_view reason);
  Statistics statistics();
  RailReport rails();

 private:
  static constexpr std::uint32_t rounds_per_tick = 256;

  static Partner& partner_of(const lane::Link& link) {
    return protocol::partner(peer::peer_of(link.owner));
  }
  template <typename Entry>
  [[gnu::always_inline]] bool try_complete(Partner& sender, ByteView packet, Output<Entry>& out) {
    protocol::Message message;
    return parse_plain_message(packet, message) && inbox_.try_complete(sender, message, out);
  }
  /// True while there is room for another frame like this one.
  template <typename Entry>
  [[gnu::always_inline]] bool on_frame(Partner& sender, ByteView frame, Output<Entry>& out) {
    if (try_complete(sender, frame, out)) [[likely]]
      return out.next != out.end;
    const auto [next, more] = on_bundle(sender, frame, out);
    out.next = next;
    return more;
  }
  /// The same for any frame. It also gives the next free entry.
  template <typename Entry>
  [[gnu::noinline]] std::pair<Entry*, bool> on_bundle(Partner& sender, ByteView frame,
                                                      Output<Entry> out) {
    const Entry* const first = out.next;
    for (ByteView packet; try_complete(sender, packet = protocol::first_packet(frame), out);) {
      frame = frame.subspan(packet.size());
      if (frame.empty()) return {out.next, out.end - out.next >= out.next - first};
    }
    // The sender's later messages must not overtake a completion that this has queued.
    return {out.next,
            on_packets(sender, frame) && (completions_.may_bypass() || out.next == out.end)};
  }
  bool operator()(lane::Link& link, ByteView frame) override {
    return on_packets(partner_of(link), frame);
  }
  bool on_packets(Partner& sender, ByteView frame);
  bool on_packet(Partner& sender, const protocol::Packet& packet);
  bool on_first(Partner& sender, const protocol::Packet& packet);
  void note_work();
  void do_chores();
  void tick();

  std::atomic<std::uint64_t> rounds_{0};
  std::atomic<std::uint64_t> chores_due_{0};
  std::uint64_t next_tick_ = 0;
  std::atomic<bool> tick_wanted_{false};
  bool worked_ = false;
  bool has_worked_ = false;  // In the last round that did chores.
  std::uint32_t queued_frames_ = 0;
  Settings settings_;
  Statistics statistics_;
  RegionTable no_regions_;
  RegionTable::Impl& regions_;
  protocol::Completions completions_;
  // These come before the transport so that they outlive its queue pairs: their transfers hold
  // registrations that the HCA may be using.
  std::unique_ptr<Sideband> sideband_;
  protocol::Outbox outbox_;
  protocol::RendezvousSender rendezvous_;
  protocol::EagerSender eager_;
  protocol::TransferReceiver receiver_;
  Inbox inbox_;
  protocol::Waker waker_;
  protocol::Initiator initiator_;
  protocol::Grantor grantor_;
  protocol::Responder responder_;
  peer::Transport transport_;
  Callbacks callbacks_;
  Watcher* watcher_ = nullptr;
};

/// These run `body` under the endpoint's lock: as a call of the application, or from any other
/// thread.
void visit(Endpoint::Impl& endpoint, const std::function<void(Worker&)>& body);
void intervene(Endpoint::Impl& endpoint, const std::function<void(Worker&)>& body);

}  // namespace weft::msg
