#pragma once

#include <cstdint>
#include <vector>

#include "core/base/clock.hpp"
#include "core/base/error.hpp"
#include "core/cm/mad.hpp"
#include "core/verbs/transition.hpp"

namespace weft::cm {

/// The endpoint id of a peer. A restarted peer has a new one, which tells it from a crossing.
using PeerKey = std::uint64_t;

enum class State : std::uint8_t {
  listening,
  request_sent,
  request_received,
  reply_sent,
  reply_received,
  established,
  disconnecting,
  time_wait,  ///< Ended, but still answering duplicates.
  closed,
};

std::string_view to_string(State state);

/// An id of the in-band engine: a listener, one end of a connection, or a UD lookup. The engine
/// owns it; the caller may use it until InBandEngine::release.
class Connection {
 public:
  void* context = nullptr;  ///< The caller's. An incoming id starts with its listener's.

  State state() const { return state_; }
  QpType type() const { return type_; }
  PeerKey peer() const { return peer_; }
  std::uint64_t service_id() const { return service_id_; }
  /// For QueuePair::activate or verbs::transition_to. INIT's part is always valid; the rest from
  /// connect_request, connect_response or, for UD, established.
  const verbs::QpParameters& parameters() const { return parameters_; }

 private:
  friend class InBandEngine;

  State state_ = State::closed;
  QpType type_ = QpType::rc;
  bool incoming_ = false;
  bool exclusive_ = false;
  bool released_ = false;
  bool receipt_seen_ = false;
  bool answers_duplicates_ = false;  ///< With `last_sent_`, after the id has ended.
  CommunicationId local_id_ = {};
  CommunicationId remote_id_ = {};
  CommunicationId listener_ = {};
  std::uint32_t backlog_room_ = 0;
  PeerKey peer_ = 0;
  std::uint64_t service_id_ = 0;
  std::uint64_t transaction_id_ = 0;
  verbs::QpParameters parameters_;
  Mad last_sent_ = {};
  Time timer_ = never;
  Time give_up_ = never;
  Duration retry_interval_ = {};
};

struct InBandEvent {
  EventKind kind = EventKind::established;
  Connection* id = nullptr;
  RejectReason reason = RejectReason::none;
  /// The message's whole field, padded with zeros: its length does not travel.
  std::vector<std::byte> private_data = {};
};

/// Why `peer` rejected a request, and what to do about it.
Error describe_rejection(RejectReason reason, std::string_view peer);

/// An error unless `data` fits the `room` that `message` has for it.
Result<> check_private_data(std::span<const std::byte> data, std::size_t room,
                            std::string_view message);

}  // namespace weft::cm
