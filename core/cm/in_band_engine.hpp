#pragma once

// The InfiniBand CM protocol as a pure state machine, over any carrier of datagrams.
//
//   connect ─ REQ →  connect_request     REQ, REP, DREQ and SIDR_REQ are repeated with exponential
//             ← REP ─ accept             backoff until answered. Answers are repeated only when a
//   establish ─ RTU → established        duplicate asks for them, so a storm cannot grow.
//
// Two exclusive requests that cross are settled without a message: the side with the higher key
// ignores the other's request, and the side with the lower key gives up its own when it sees that
// of the winner.

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "core/cm/connection.hpp"
#include "core/verbs/port.hpp"

namespace weft::cm {

struct InBandOptions {
  PeerKey self = 0;  ///< Also seeds ids, PSNs and jitter, so it should be random.
  /// Read as plain data. Its device, if it has one, limits reads in flight.
  verbs::Port port;
  /// May lose the MAD. Must not call the engine.
  std::function<void(PeerKey, const Mad&)> send;
  Duration patience = std::chrono::minutes(5);  ///< How long a message is repeated in all.
  Duration first_retry = std::chrono::milliseconds(50);
  Duration longest_retry = std::chrono::seconds(2);
  Duration time_wait = std::chrono::seconds(8);
};

struct Remote {
  PeerKey key = 0;
  verbs::Gid gid;
  std::uint16_t lid = 0;
  ibv_mtu mtu = IBV_MTU_4096;  ///< Too high a guess costs one more round trip.
};

/// What is offered or asked for. Listen with xrc_receive for requests of type xrc_send.
struct Service {
  std::uint64_t id = 0;
  QpType type = QpType::rc;
  /// RC only, and set on both sides: at most one connection to this service per pair of peers.
  bool exclusive = false;
  QKey qkey = {};  ///< UD only.
};

struct InBandCounters {
  std::uint64_t retransmissions = 0;
  std::uint64_t malformed = 0;
  std::uint64_t crossings = 0;
};

/// Not thread-safe. Every call takes at most logarithmic time in the number of ids.
class InBandEngine {
 public:
  explicit InBandEngine(InBandOptions options);

  /// Requests beyond `backlog` unanswered ones are ignored until they are repeated.
  Result<Connection*> listen(const Service& service, std::uint32_t backlog = UINT32_MAX);
  /// Status::in_use if the service is exclusive and a connection with that peer exists or is
  /// being made. XRC connections start at PSN 0, so any number of ids may share their QPs.
  Result<Connection*> connect(const Remote& remote, const Service& service,
                              const ConnectOptions& options, Time now);
  /// Move the QP to RTR or RTS first. For UD this answers the lookup, and no event follows.
  Result<> accept(Connection& id, const ConnectOptions& options, Time now);
  /// After connect_request or connect_response. No event follows but timewait_exit.
  Result<> reject(Connection& id, std::span<const std::byte> private_data, Time now);
  /// After connect_response. The id is established on return; no event follows.
  Result<> establish(Connection& id);
  /// Data on an accepted id's QP stands for a lost RTU. Does nothing in any other state.
  void notify_data(Connection& id);
  /// Both sides get `disconnected`. Does nothing if that is under way or done.
  Result<> disconnect(Connection& id, Time now);
  /// Ends the caller's use of an id, in any state, and drops its waiting events. The peer is told.
  /// Every id must be released, also after rejected, unreachable, crossed and disconnected.
  void release(Connection& id, Time now);

  /// Drops a peer's released ids without a word, when it will never be heard again.
  void forget(PeerKey peer);

  /// False if the bytes are no valid CM message.
  bool receive(PeerKey peer, std::span<const std::byte> mad, Time now);
  void tick(Time now);
  Time next_deadline() const { return timers_.empty() ? never : timers_.begin()->first; }
  std::optional<InBandEvent> pop_event();

  const verbs::Port& port() const { return options_.port; }
  /// What a QP needs for INIT, before it has an id.
  verbs::QpParameters local_parameters() const;
  /// Released ids count until they have left time-wait.
  std::size_t id_count() const { return ids_.size(); }
  /// Whether any id, even a released one, may still send to `peer`.
  bool knows(PeerKey peer) const { return ids_per_peer_.contains(peer); }
  /// Whether any DREQ is still unanswered.
  bool is_disconnecting() const { return disconnecting_ != 0; }
  const InBandCounters& counters() const { return counters_; }

 private:
  struct Arrival {
    PeerKey peer;
    std::uint64_t transaction_id;
    Time now;
  };

  // in_band_calls.cpp
  Request make_request(const Connection& id, const ConnectOptions& options,
                       const Remote& remote) const;
  Reply make_reply(Connection& id, const ConnectOptions& options) const;
  Result<> answer_lookup(Connection& id, LookupReply reply, std::span<const std::byte> data);
  void refuse(Connection& id, Reject reject, Time now);
  void start_disconnect(Connection& id, Time now);

  // in_band_arrivals.cpp: one function for each message.
  bool on(const Request& request, const Arrival& arrival);
  bool on(const Receipt& receipt, const Arrival& arrival);
  bool on(const Reject& reject, const Arrival& arrival);
  bool on(const Reply& reply, const Arrival& arrival);
  bool on(const ReadyToUse& ready, const Arrival& arrival);
  bool on(const DisconnectRequest& request, const Arrival& arrival);
  bool on(const DisconnectReply& reply, const Arrival& arrival);
  bool on(const LookupRequest& request, const Arrival& arrival);
  bool on(const LookupReply& reply, const Arrival& arrival);
  bool answer_if_duplicate(CommunicationId remote_id, const Arrival& arrival);
  bool make_way(const Connection& listener, const Arrival& arrival);
  Connection& admit(Connection& listener, CommunicationId remote_id, const Arrival& arrival);
  void adopt_path(Connection& id, const Request& request);
  void lower_mtu(Connection& id, const Reject& reject, Time now);
  void send_receipt(const Connection& id, Answered answered);
  void answer(const Arrival& arrival, const MessageBody& body) const;

  // in_band_engine.cpp: tables, timers and transmission.
  Connection& create(const Service& service, State state, PeerKey peer);
  void erase(Connection& id);
  Connection* find(CommunicationId local_id, PeerKey peer);
  Connection* find(CommunicationId local_id, CommunicationId remote_id, PeerKey peer);
  Connection* find_incoming(CommunicationId remote_id, PeerKey peer);
  Connection* find_listener(std::uint64_t service_id);
  void enter(Connection& id, State state);
  void enter_time_wait(Connection& id, Time now);
  void set_timer(Connection& id, Time time);
  void expire(Connection& id, Time now);
  void send_once(Connection& id, const MessageBody& body) const;
  void send_until_answered(Connection& id, const MessageBody& body, Time now);
  void schedule_retry(Connection& id, Time now);
  void resend(const Connection& id);
  void report(Connection& id, EventKind kind, std::span<const std::byte> private_data = {},
              RejectReason reason = RejectReason::none);
  std::uint64_t next_random();

  InBandOptions options_;
  std::uint64_t random_state_;
  std::uint32_t last_id_;
  std::unordered_map<CommunicationId, Connection> ids_;
  std::map<std::pair<PeerKey, CommunicationId>, Connection*> incoming_;
  std::map<std::pair<PeerKey, std::uint64_t>, Connection*> exclusive_;
  std::map<std::uint64_t, Connection*> listeners_;
  std::map<PeerKey, std::uint32_t> ids_per_peer_;
  std::set<std::pair<Time, CommunicationId>> timers_;
  std::deque<std::pair<CommunicationId, InBandEvent>> events_;
  std::size_t disconnecting_ = 0;
  InBandCounters counters_;
};

/// The least exponent e with 4.096 µs × 2^e ≥ `duration`, and the way back.
std::uint8_t timeout_exponent(Duration duration);
constexpr Duration timeout_of(std::uint8_t exponent) {
  return std::chrono::nanoseconds(std::int64_t{4096} << exponent);
}

}  // namespace weft::cm
