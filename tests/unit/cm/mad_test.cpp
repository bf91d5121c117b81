#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "core/verbs/handle.hpp"
#include "tests/unit/cm/network.hpp"

namespace weft::cm {
namespace {

TEST(MadCodec, EveryKindOfMessageSurvivesARoundTripWithAllItsBitsSet) {
  for (int attribute = Request::attribute; attribute <= LookupReply::attribute; ++attribute) {
    Mad full = encode({});
    full[17] = static_cast<std::byte>(attribute);
    std::fill(full.begin() + 24, full.end(), std::byte{0xFF});
    const Mad written = encode(decode(full).value());
    EXPECT_EQ(encode(decode(written).value()), written);
    // Only a few bytes hold reserved bits.
    EXPECT_GE(std::count(written.begin() + 24, written.end(), std::byte{0xFF}), 232 - 15);
  }
}

TEST(MadCodec, AnotherSizeVersionClassMethodOrAttributeIsRefused) {
  const Mad good = encode({});
  ASSERT_TRUE(decode(good));
  EXPECT_FALSE(decode(std::span(good).first(255)));
  for (const int at : {0, 1, 2, 3, 16, 17}) {
    Mad bad = good;
    bad[at] ^= std::byte{0x40};
    EXPECT_FALSE(decode(bad)) << at;
  }
}

/// Frames each MAD as RoCE v2 to QP 1, and has tshark print fields of the capture.
class Tshark : public ::testing::Test {
 protected:
  void TearDown() override { ::unlink(path_.c_str()); }

  void write_capture(const std::vector<Network::Packet>& packets) const {
    const verbs::Handle<std::FILE, ::fclose> file(std::fopen(path_.c_str(), "we"));
    const std::uint32_t raw_ip_capture[] = {0xA1B2C3D4, 0x00040002, 0, 0, 65535, 101};
    std::fwrite(raw_ip_capture, sizeof raw_ip_capture, 1, file.get());
    for (const Network::Packet& packet : packets) {
      const auto from = static_cast<std::uint8_t>(packet.from);
      const auto to = static_cast<std::uint8_t>(packet.to);
      const std::uint8_t ip[] = {0x45, 0, 1,   52, 0, 0,    0,   0, 64, 17,
                                 0,    0, 192, 0,  2, from, 192, 0, 2,  to};
      const std::uint8_t udp[] = {0xC0, 0, 0x12, 0xB7, 1, 32, 0, 0};
      const std::uint8_t transport[] = {0x64, 0, 0xFF, 0xFF, 0, 0, 0, 1, 0, 0,
                                        0,    0, 0x80, 1,    0, 0, 0, 0, 0, 1};
      const std::uint32_t record[] = {0, 0, 308, 308};
      const std::uint32_t checksum = 0;
      const auto put = [&](const auto& part) { std::fwrite(&part, sizeof part, 1, file.get()); };
      put(record), put(ip), put(udp), put(transport), put(packet.mad), put(checksum);
    }
  }

  /// The values that each field takes in the capture, in order and joined by spaces.
  std::map<std::string, std::string> read_fields(
      const std::map<std::string, std::string>& wanted) const {
    std::string command = "tshark -n -T fields -r " + path_;
    for (const auto& field : wanted) command += " -e infiniband." + field.first;
    const verbs::Handle<std::FILE, ::pclose> output(::popen(command.c_str(), "re"));
    std::map<std::string, std::string> values;
    for (char line[4096]; std::fgets(line, sizeof line, output.get()) != nullptr;) {
      char* rest = line;
      for (const auto& field : wanted) {
        const char* value = ::strsep(&rest, "\t\n");
        std::string& seen = values[field.first];
        if (value != nullptr && *value != '\0')
          seen += (seen.empty() ? "" : " ") + std::string(value);
      }
    }
    return values;
  }

 private:
  std::string path_ = fmt::format("{}weft-cm-{}.pcap", ::testing::TempDir(), ::getpid());
};

/// REQ, REQ again, MRA, REP, RTU, DREQ, DREP, a REQ and its REJ, SIDR_REQ and SIDR_REP.
std::pair<Connection*, Connection*> send_every_message(Network& network) {
  InBandEngine& client = network.add(1, IBV_MTU_2048);
  InBandEngine& server = network.add(2);
  value_of(server.listen({0x4001}));
  value_of(server.listen({.id = 0x4002, .type = QpType::ud, .qkey = QKey{0xBEEF}}));
  Connection* near = value_of(client.connect(Network::remote(2), {0x4001},
                                             {.qp_number = QpNumber{0x123456},
                                              .responder_resources = 3,
                                              .initiator_depth = 5,
                                              .rnr_retry = 4},
                                             network.now));
  network.run_for(70ms);
  Connection* far = next_event(server, EventKind::connect_request).id;
  value_of(server.accept(*far, offer(0xABCDEF), network.now));
  network.run_for(1ms);
  value_of(client.establish(*near));
  value_of(client.disconnect(*near, network.now));
  network.run_for(1ms);
  while (server.pop_event()) {
  }
  value_of(client.connect(Network::remote(2), {0x4003, QpType::xrc_send}, offer(9), network.now));
  value_of(client.connect(Network::remote(2), {0x4002, QpType::ud}, {}, network.now));
  network.run_for(1ms);
  value_of(
      server.accept(*next_event(server, EventKind::connect_request).id, offer(0x77), network.now));
  return {near, far};
}

TEST_F(Tshark, DecodesOurMessagesToTheFieldsWeMeant) {
  if (std::system("command -v tshark >/dev/null") != 0) GTEST_SKIP() << "tshark is not installed";
  Network network;
  const auto ends = send_every_message(network);
  write_capture(network.history);
  const auto psn = [](const Connection* id) {
    return fmt::format("{:#08x}", raw(id->parameters().receive_psn));
  };
  const auto reply = std::get<Reply>(decode(network.history.at(3).mad).value().body);
  const std::string near_id = fmt::format("{:#010x}", verbs::raw(reply.remote_id));
  const std::string far_id = fmt::format("{:#010x}", verbs::raw(reply.local_id));
  const std::map<std::string, std::string> meant = {
      {"mad.attributeid",
       "0x0010 0x0010 0x0011 0x0013 0x0014 0x0015 0x0016 0x0010 0x0017 0x0012 0x0018"},
      {"cm.req.serviceid", "0x0000000000004001 0x0000000000004001 0x0000000000004003"},
      {"cm.req.localqpn", "0x123456 0x123456 0x000009"},
      {"cm.req.responderres", "0x03 0x03 0x00"},
      {"cm.req.initdepth", "0x05 0x05 0x10"},
      {"cm.req.transpsvctype", "0x00 0x00 0x03"},
      {"cm.req.ext_transport", "0x00 0x00 0x01"},
      {"cm.req.startpsn", psn(ends.first) + " " + psn(ends.first) + " 0x000000"},
      {"cm.req.retrcount", "0x06 0x06 0x06"},
      {"cm.req.rnrretrcount", "0x04 0x04 0x07"},
      {"cm.req.pkey", "0x8001 0x8001 0x8001"},
      {"cm.req.pppmtu", "0x04 0x04 0x04"},
      {"cm.req.prim_locallid", "1 1 1"},
      {"cm.req.prim_remotegid_ipv4", "192.0.2.2 192.0.2.2 192.0.2.2"},
      {"cm.req.prim_tfcclass", "0x68 0x68 0x68"},
      {"cm.req.prim_sl", "0x03 0x03 0x03"},
      {"cm.req.prim_localacktout", "0x12 0x12 0x12"},
      {"cm.rep.localqpn", "0xabcdef"},
      {"cm.rep.startpsn", psn(ends.second)},
      {"cm.rep.respres", "0x05"},
      {"cm.rep.initdepth", "0x03"},
      {"cm.rep.rnrretrcount", "0x07"},
      {"cm.rtu.localcommid", near_id},
      {"cm.rtu.remotecommid", far_id},
      {"cm.dreq.remotecommid", far_id},
      {"cm.req.remoteqpneecn", "0xabcdef"},
      {"cm.drsp.remotecommid", near_id},
      {"cm.rej.reason", "0x0008"},
  };
  auto decoded = read_fields(meant);
  for (const auto& field : meant) EXPECT_EQ(decoded[field.first], field.second) << field.first;
}

}  // namespace
}  // namespace weft::cm
