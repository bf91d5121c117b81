#pragma once

// The messages of the InfiniBand communication manager: 256-byte management datagrams (MADs) of
// class 7, version 2. Integers are in host byte order here and big-endian on the wire.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "weft/cm_types.hpp"

namespace weft::cm {

inline constexpr std::size_t mad_size = 256;
using Mad = std::array<std::byte, mad_size>;

template <std::size_t size>
using Bytes = std::array<std::byte, size>;

/// Names one side of a connection in the messages of both; never zero.
enum class CommunicationId : std::uint32_t {};

enum class TransportType : std::uint8_t { rc = 0, uc = 1, extended = 3 };
inline constexpr std::uint8_t extended_transport_xrc = 1;

/// Which message an MRA or a REJ answers.
enum class Answered : std::uint8_t { request = 0, reply = 1, other = 2 };

enum class LookupStatus : std::uint8_t { valid = 0, no_listener = 1, rejected = 2, no_qp = 3 };

/// The reason that a REJ would give for the same refusal.
constexpr RejectReason reason_of(LookupStatus status) {
  if (status == LookupStatus::no_listener) return RejectReason::no_listener;
  return status == LookupStatus::no_qp ? RejectReason::wrong_qp_type : RejectReason::by_application;
}

/// "Local" is the sender of the request.
struct WirePath {
  std::uint16_t local_lid = 0;
  std::uint16_t remote_lid = 0;
  verbs::Gid local_gid;
  verbs::Gid remote_gid;
  std::uint32_t flow_label = 0;
  std::uint8_t packet_rate = 0;
  std::uint8_t traffic_class = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t service_level = 0;
  bool subnet_local = false;
  std::uint8_t ack_timeout = 0;
};

/// REQ. Timeouts are exponents: 4.096 µs × 2^value.
struct Request {
  static constexpr std::uint16_t attribute = 0x10;
  CommunicationId local_id = {};
  std::uint32_t vendor_id = 0;
  std::uint64_t service_id = 0;
  std::uint64_t ca_guid = 0;
  QKey qkey = {};
  QpNumber qp_number = {};
  std::uint8_t responder_resources = 0;
  std::uint32_t local_ee_context = 0;
  std::uint8_t initiator_depth = 0;
  std::uint32_t remote_ee_context = 0;
  std::uint8_t remote_response_timeout = 0;
  TransportType transport = TransportType::rc;
  bool flow_control = false;
  verbs::Psn starting_psn = {};  ///< Where the receiver of this message starts sending.
  std::uint8_t local_response_timeout = 0;
  std::uint8_t retry_count = 0;
  std::uint16_t pkey = 0;
  std::uint8_t mtu = 0;
  bool rd_channel_exists = false;
  std::uint8_t rnr_retry = 0;
  std::uint8_t max_retries = 0;
  bool uses_shared_receive_queue = false;
  std::uint8_t extended_transport = 0;
  WirePath primary;
  WirePath alternate;
  Bytes<92> private_data = {};
};

/// MRA: the message arrived, and its answer takes longer.
struct Receipt {
  static constexpr std::uint16_t attribute = 0x11;
  CommunicationId local_id = {};
  CommunicationId remote_id = {};
  Answered answered = Answered::request;
  std::uint8_t service_timeout = 0;
  Bytes<222> private_data = {};
};

/// REJ.
struct Reject {
  static constexpr std::uint16_t attribute = 0x12;
  CommunicationId local_id = {};
  CommunicationId remote_id = {};
  Answered answered = Answered::request;
  std::uint8_t information_length = 0;
  RejectReason reason = RejectReason::none;
  Bytes<72> information = {};
  Bytes<148> private_data = {};
};

/// REP.
struct Reply {
  static constexpr std::uint16_t attribute = 0x13;
  CommunicationId local_id = {};
  CommunicationId remote_id = {};
  QKey qkey = {};
  QpNumber qp_number = {};
  QpNumber ee_context = {};  ///< XRC puts its receive QP's number here.
  std::array<std::uint8_t, 3> vendor_id = {};
  verbs::Psn starting_psn = {};
  std::uint8_t responder_resources = 0;
  std::uint8_t initiator_depth = 0;
  std::uint8_t target_ack_delay = 0;
  std::uint8_t failover = 0;
  bool flow_control = false;
  std::uint8_t rnr_retry = 0;
  bool uses_shared_receive_queue = false;
  std::uint64_t ca_guid = 0;
  Bytes<196> private_data = {};
};

/// RTU.
struct ReadyToUse {
  static constexpr std::uint16_t attribute = 0x14;
  CommunicationId local_id = {};
  CommunicationId remote_id = {};
  Bytes<224> private_data = {};
};

/// DREQ.
struct DisconnectRequest {
  static constexpr std::uint16_t attribute = 0x15;
  CommunicationId local_id = {};
  CommunicationId remote_id = {};
  QpNumber remote_qp = {};
  Bytes<220> private_data = {};
};

/// DREP.
struct DisconnectReply {
  static constexpr std::uint16_t attribute = 0x16;
  CommunicationId local_id = {};
  CommunicationId remote_id = {};
  Bytes<224> private_data = {};
};

/// SIDR_REQ: which UD QP serves this service?
struct LookupRequest {
  static constexpr std::uint16_t attribute = 0x17;
  CommunicationId request_id = {};
  std::uint16_t pkey = 0;
  std::uint64_t service_id = 0;
  Bytes<216> private_data = {};
};

/// SIDR_REP.
struct LookupReply {
  static constexpr std::uint16_t attribute = 0x18;
  CommunicationId request_id = {};
  LookupStatus status = LookupStatus::valid;
  std::uint8_t information_length = 0;
  std::array<std::uint8_t, 3> vendor_id = {};
  QpNumber qp_number = {};
  std::uint64_t service_id = 0;
  QKey qkey = {};
  Bytes<72> information = {};
  Bytes<136> private_data = {};
};

using MessageBody = std::variant<Request, Receipt, Reject, Reply, ReadyToUse, DisconnectRequest,
                                 DisconnectReply, LookupRequest, LookupReply>;

struct Message {
  std::uint64_t transaction_id = 0;
  std::uint32_t attribute_modifier = 0;
  MessageBody body;
};

/// Values wider than their field lose their upper bits; reserved bits are zero.
Mad encode(const Message& message);

/// Nothing unless the bytes are exactly one of the messages above.
std::optional<Message> decode(std::span<const std::byte> bytes);

}  // namespace weft::cm
