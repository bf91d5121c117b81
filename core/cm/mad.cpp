// Each layout is written once, as a walk over its fields that a reader, a writer and a
// compile-time bit counter all follow.

#include "core/cm/mad.hpp"

#include <concepts>
#include <cstring>

namespace weft::cm {
namespace {

class BitCounter {
 public:
  constexpr void field(const auto& /*value*/, unsigned bits) { position += bits; }
  constexpr void reserved(unsigned bits) { position += bits; }
  constexpr void bytes(const auto& array) { position += 8 * array.size(); }

  std::size_t position = 0;
};

class BitWriter {
 public:
  void field(auto value, unsigned bits) {
    for (; bits-- > 0; ++position_) {
      const auto bit = static_cast<std::uint64_t>(value) >> bits & 1;
      mad[position_ / 8] |= static_cast<std::byte>(bit << (7 - position_ % 8));
    }
  }
  void reserved(unsigned bits) { position_ += bits; }
  void bytes(const auto& array) {
    std::memcpy(&mad[position_ / 8], array.data(), array.size());
    position_ += 8 * array.size();
  }

  Mad mad = {};

 private:
  std::size_t position_ = 0;
};

class BitReader {
 public:
  explicit BitReader(std::span<const std::byte> mad) : mad_(mad) {}

  template <typename Value>
  void field(Value& value, unsigned bits) {
    std::uint64_t number = 0;
    for (; bits-- > 0; ++position_) {
      number = number << 1 | (verbs::raw(mad_[position_ / 8]) >> (7 - position_ % 8) & 1);
    }
    value = static_cast<Value>(number);
  }
  void reserved(unsigned bits) { position_ += bits; }
  void bytes(auto& array) {
    std::memcpy(array.data(), &mad_[position_ / 8], array.size());
    position_ += 8 * array.size();
  }

 private:
  std::span<const std::byte> mad_;
  std::size_t position_ = 0;
};

/// Base version 1, class 7, class version 2, method Send.
constexpr std::uint32_t cm_send_signature = 0x01070203;

struct MadHeader {
  std::uint32_t signature = cm_send_signature;
  std::uint64_t transaction_id = 0;
  std::uint16_t attribute = 0;
  std::uint32_t attribute_modifier = 0;
};

constexpr void walk(auto& wire, MadHeader& header) {
  wire.field(header.signature, 32);
  wire.reserved(32);
  wire.field(header.transaction_id, 64);
  wire.field(header.attribute, 16);
  wire.reserved(16);
  wire.field(header.attribute_modifier, 32);
}

constexpr void walk(auto& wire, WirePath& path) {
  wire.field(path.local_lid, 16);
  wire.field(path.remote_lid, 16);
  wire.bytes(path.local_gid.bytes);
  wire.bytes(path.remote_gid.bytes);
  wire.field(path.flow_label, 20);
  wire.reserved(6);
  wire.field(path.packet_rate, 6);
  wire.field(path.traffic_class, 8);
  wire.field(path.hop_limit, 8);
  wire.field(path.service_level, 4);
  wire.field(path.subnet_local, 1);
  wire.reserved(3);
  wire.field(path.ack_timeout, 5);
  wire.reserved(3);
}

constexpr void walk(auto& wire, Request& request) {
  wire.field(request.local_id, 32);
  wire.reserved(8);
  wire.field(request.vendor_id, 24);
  wire.field(request.service_id, 64);
  wire.field(request.ca_guid, 64);
  wire.reserved(32);
  wire.field(request.qkey, 32);
  wire.field(request.qp_number, 24);
  wire.field(request.responder_resources, 8);
  wire.field(request.local_ee_context, 24);
  wire.field(request.initiator_depth, 8);
  wire.field(request.remote_ee_context, 24);
  wire.field(request.remote_response_timeout, 5);
  wire.field(request.transport, 2);
  wire.field(request.flow_control, 1);
  wire.field(request.starting_psn, 24);
  wire.field(request.local_response_timeout, 5);
  wire.field(request.retry_count, 3);
  wire.field(request.pkey, 16);
  wire.field(request.mtu, 4);
  wire.field(request.rd_channel_exists, 1);
  wire.field(request.rnr_retry, 3);
  wire.field(request.max_retries, 4);
  wire.field(request.uses_shared_receive_queue, 1);
  wire.field(request.extended_transport, 3);
  walk(wire, request.primary);
  walk(wire, request.alternate);
  wire.bytes(request.private_data);
}

constexpr void walk_ids(auto& wire, auto& message) {
  wire.field(message.local_id, 32);
  wire.field(message.remote_id, 32);
}

constexpr void walk(auto& wire, Receipt& receipt) {
  walk_ids(wire, receipt);
  wire.field(receipt.answered, 2);
  wire.reserved(6);
  wire.field(receipt.service_timeout, 5);
  wire.reserved(3);
  wire.bytes(receipt.private_data);
}

constexpr void walk(auto& wire, Reject& reject) {
  walk_ids(wire, reject);
  wire.field(reject.answered, 2);
  wire.reserved(6);
  wire.field(reject.information_length, 7);
  wire.reserved(1);
  wire.field(reject.reason, 16);
  wire.bytes(reject.information);
  wire.bytes(reject.private_data);
}

constexpr void walk(auto& wire, Reply& reply) {
  walk_ids(wire, reply);
  wire.field(reply.qkey, 32);
  wire.field(reply.qp_number, 24);
  wire.field(reply.vendor_id[0], 8);
  wire.field(reply.ee_context, 24);
  wire.field(reply.vendor_id[1], 8);
  wire.field(reply.starting_psn, 24);
  wire.field(reply.vendor_id[2], 8);
  wire.field(reply.responder_resources, 8);
  wire.field(reply.initiator_depth, 8);
  wire.field(reply.target_ack_delay, 5);
  wire.field(reply.failover, 2);
  wire.field(reply.flow_control, 1);
  wire.field(reply.rnr_retry, 3);
  wire.field(reply.uses_shared_receive_queue, 1);
  wire.reserved(4);
  wire.field(reply.ca_guid, 64);
  wire.bytes(reply.private_data);
}

template <typename Bare>
requires std::same_as<Bare, ReadyToUse> || std::same_as<Bare, DisconnectReply>
constexpr void walk(auto& wire, Bare& message) {
  walk_ids(wire, message);
  wire.bytes(message.private_data);
}

constexpr void walk(auto& wire, DisconnectRequest& request) {
  walk_ids(wire, request);
  wire.field(request.remote_qp, 24);
  wire.reserved(8);
  wire.bytes(request.private_data);
}

constexpr void walk(auto& wire, LookupRequest& request) {
  wire.field(request.request_id, 32);
  wire.field(request.pkey, 16);
  wire.reserved(16);
  wire.field(request.service_id, 64);
  wire.bytes(request.private_data);
}

constexpr void walk(auto& wire, LookupReply& reply) {
  wire.field(reply.request_id, 32);
  wire.field(reply.status, 8);
  wire.field(reply.information_length, 8);
  wire.field(reply.vendor_id[0], 8);
  wire.field(reply.vendor_id[1], 8);
  wire.field(reply.qp_number, 24);
  wire.field(reply.vendor_id[2], 8);
  wire.field(reply.service_id, 64);
  wire.field(reply.qkey, 32);
  wire.bytes(reply.information);
  wire.bytes(reply.private_data);
}

template <typename Body>
constexpr bool fills_a_mad() {
  BitCounter counter;
  MadHeader header;
  Body body;
  walk(counter, header);
  walk(counter, body);
  return counter.position == 8 * mad_size;
}

template <std::size_t index = 0>
std::optional<Message> read_body(BitReader& reader, const MadHeader& header) {
  if constexpr (index == std::variant_size_v<MessageBody>) {
    return std::nullopt;
  } else {
    using Body = std::variant_alternative_t<index, MessageBody>;
    static_assert(fills_a_mad<Body>());
    if (header.attribute != Body::attribute) return read_body<index + 1>(reader, header);
    Body body;
    walk(reader, body);
    return Message{header.transaction_id, header.attribute_modifier, body};
  }
}

}  // namespace

Mad encode(const Message& message) {
  BitWriter writer;
  std::visit(
      [&](auto body) {
        MadHeader header{.transaction_id = message.transaction_id,
                         .attribute = body.attribute,
                         .attribute_modifier = message.attribute_modifier};
        walk(writer, header);
        walk(writer, body);
      },
      message.body);
  return writer.mad;
}

std::optional<Message> decode(std::span<const std::byte> bytes) {
  if (bytes.size() != mad_size) return std::nullopt;
  BitReader reader(bytes);
  MadHeader header;
  walk(reader, header);
  if (header.signature != cm_send_signature) return std::nullopt;
  return read_body(reader, header);
}

}  // namespace weft::cm
