#include "core/bcast/packet.hpp"

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

namespace weft::bcast {
namespace {

std::vector<std::uint8_t> specimen() {
  return {1,    0,    3,    0,    5,    0,    0,    0,     // version, kind, flags, 0, sender
          0x88, 0x77, 0x66, 0x55, 0x44, 0x33, 0x22, 0x11,  // group
          2,    1,    0,    0,    0,    0,    0,    0,     // sequence
          7,    0,    0,    0,    0,    0,    0,    0,     // subject, count
          'h',  'i'};
}

std::optional<Received> decode_octets(const std::vector<std::uint8_t>& octets) {
  return decode(std::as_bytes(std::span(octets)));
}

TEST(BroadcastPacket, HasTheSpecifiedLayout) {
  const std::vector<std::uint8_t> octets = specimen();
  const Received received = decode_octets(octets).value();
  EXPECT_EQ(received.envelope.group, 0x1122334455667788U);
  EXPECT_EQ(received.envelope.sender, 5U);
  EXPECT_EQ(received.packet.kind, Kind::data);
  EXPECT_EQ(received.packet.flags, (PacketFlags{.last = true, .repair = true}));
  EXPECT_EQ(received.packet.sequence, 258U);
  EXPECT_EQ(received.packet.subject, 7U);
  EXPECT_EQ(as_text(received.packet.payload), "hi");
  EXPECT_EQ(std::memcmp(encode_header(received.envelope, received.packet).data(), octets.data(),
                        header_size),
            0);
}

TEST(BroadcastPacket, IsRefusedWithAnUnknownVersionKindOrFlag) {
  for (const std::size_t offset : {0, 1, 2, 3}) {
    std::vector<std::uint8_t> octets = specimen();
    octets[offset] = 0x20;
    EXPECT_FALSE(decode_octets(octets)) << "offset " << offset;
  }
}

TEST(BroadcastPacket, IsRefusedIfShortEmptyOrTooLong) {
  for (const std::size_t size :
       {std::size_t{0}, header_size - 1, header_size, max_packet_size + 1}) {
    std::vector<std::uint8_t> octets = specimen();
    octets.resize(size);
    EXPECT_FALSE(decode_octets(octets)) << size << " bytes";
  }
}

}  // namespace
}  // namespace weft::bcast
