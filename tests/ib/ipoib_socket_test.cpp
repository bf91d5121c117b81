// An id of the IPoIB space and an ordinary UDP socket, in one group. Runs under tests/ib/run.
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include <cstring>
#include <numeric>

#include "core/base/descriptor.hpp"
#include "core/verbs/objects.hpp"
#include "tests/unit/cm/expectations.hpp"
#include "weft/cm.hpp"

namespace weft::cm {
namespace {

using weft::testing::value_of;

constexpr const char* group_address = "239.9.8.7";
constexpr const char* socket_host = "192.0.2.1";  // ib0's.
constexpr const char* id_host = "192.0.2.77";     // No interface's, or the kernel would drop it.
constexpr std::uint16_t udp_port = 4711;
constexpr int attempts = 600;

/// RFC 4391's encapsulation of a UDP datagram.
struct IpoibDatagram {
  std::uint16_t type = htons(0x0800);
  std::uint16_t reserved = 0;
  iphdr ip = {};
  udphdr udp = {};
  std::array<char, 8> text = {};
};

IpoibDatagram encapsulate(std::string_view text) {
  IpoibDatagram datagram;
  text.copy(datagram.text.data(), datagram.text.size());
  datagram.udp.source = datagram.udp.dest = htons(udp_port);
  datagram.udp.len = htons(sizeof datagram.udp + sizeof datagram.text);
  iphdr& ip = datagram.ip;
  ip.version = 4;
  ip.ihl = sizeof ip / 4;
  ip.tot_len = htons(sizeof ip + ntohs(datagram.udp.len));
  ip.ttl = 1;
  ip.protocol = IPPROTO_UDP;
  ip.saddr = ::inet_addr(id_host);
  ip.daddr = ::inet_addr(group_address);
  const auto words = std::bit_cast<std::array<std::uint16_t, sizeof ip / 2>>(ip);
  ip.check = ~(std::accumulate(words.begin(), words.end(), 0U) % 0xFFFF);
  return datagram;
}

class IpoibSpace : public ::testing::Test {
 protected:
  void SetUp() override {
    const ip_mreq membership{group.sin_addr, {::inet_addr(socket_host)}};
    const timeval patience{0, 100'000};
    ASSERT_EQ(::bind(socket.get(), reinterpret_cast<const sockaddr*>(&group), sizeof group), 0);
    set_option(IPPROTO_IP, IP_ADD_MEMBERSHIP, membership);
    set_option(IPPROTO_IP, IP_MULTICAST_IF, membership.imr_interface);
    set_option(SOL_SOCKET, SO_RCVTIMEO, patience);

    const Address name = value_of(Address::parse(group_address));
    value_of(id.resolve(name));
    value_of(channel.expect(EventKind::address_resolved));
    value_of(id.create_qp());
    value_of(id.join(name));
    joined = value_of(channel.expect(EventKind::multicast_joined));
  }

  template <typename Value>
  void set_option(int level, int name, const Value& value) {
    ASSERT_EQ(::setsockopt(socket.get(), level, name, &value, sizeof value), 0);
  }
  ibv_sge segment_of(void* start, std::uint32_t size) const {
    return {reinterpret_cast<std::uintptr_t>(start), size, region.local_key()};
  }

  const sockaddr_in group{AF_INET, htons(udp_port), {::inet_addr(group_address)}};
  Descriptor socket{::socket(AF_INET, SOCK_DGRAM, 0)};
  std::shared_ptr<verbs::Device> device = value_of(verbs::Device::open("simib2"));
  struct {
    ibv_grh header;
    IpoibDatagram datagram;
    std::array<char, 4096> room;
  } memory{};
  verbs::MemoryRegion region =
      value_of(verbs::MemoryRegion::create(*device, &memory, sizeof memory));
  Channel channel = value_of(Channel::open({.device = device->name()}));
  Id id = value_of(channel.create_id({PortSpace::ipoib}));
  Event joined;
};

TEST_F(IpoibSpace, ReceivesWhatASocketSends) {
  ibv_sge segment = segment_of(&memory, sizeof memory);
  ibv_recv_wr request{.sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  // The kernel's reports of its membership come to the group too.
  for (int attempt = 0; attempt < attempts && memory.datagram.ip.protocol != IPPROTO_UDP;) {
    ASSERT_EQ(ibv_post_recv(id.qp(), &request, &refused), 0);
    for (ibv_wc arrival; ibv_poll_cq(id.receive_completions(), 1, &arrival) == 0;) {
      ASSERT_LT(++attempt, attempts);
      ::sendto(socket.get(), "to Weft", 8, 0, reinterpret_cast<const sockaddr*>(&group),
               sizeof group);
      ::usleep(100'000);
    }
  }
  EXPECT_EQ(memory.datagram.ip.saddr, ::inet_addr(socket_host));
  EXPECT_EQ(memory.datagram.udp.dest, htons(udp_port));
  EXPECT_STREQ(memory.datagram.text.data(), "to Weft");
}

TEST_F(IpoibSpace, SendsWhatASocketReceives) {
  memory.datagram = encapsulate("by Weft");
  const auto path = value_of(verbs::AddressHandle::create(*device, joined.path));
  ibv_sge segment = segment_of(&memory.datagram, sizeof memory.datagram);
  ibv_send_wr request{
      .sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  request.wr.ud = {path.get(), raw(joined.qp_number), raw(joined.qkey)};
  std::array<char, 9> text{};
  for (int attempt = 0; attempt < attempts && text[0] == 0; ++attempt) {
    ibv_send_wr* refused = nullptr;
    ASSERT_EQ(ibv_post_send(id.qp(), &request, &refused), 0);
    ::recv(socket.get(), text.data(), text.size() - 1, 0);
    ibv_wc sent;
    ibv_poll_cq(id.send_completions(), 1, &sent);
  }
  EXPECT_STREQ(text.data(), "by Weft");
}

}  // namespace
}  // namespace weft::cm
