#include "core/cm/ipoib.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include <cstring>
#include <list>

#include "tests/unit/cm/expectations.hpp"

namespace weft::cm {
namespace {

using weft::testing::fails;

constexpr unsigned ready = IFF_UP | IFF_RUNNING | 1U << 16;

verbs::Gid gid_of(const std::string& text) { return verbs::parse_gid(text).value_or(verbs::Gid{}); }

/// A host's interfaces as getifaddrs lists them.
class IpoibInterfaces : public ::testing::Test {
 protected:
  void add_link(const char* name, const std::string& gid, const std::string& pkey, unsigned flags) {
    ifaddrs& entry = add(name, link_address(gid));
    entry.ifa_flags = flags;
    entry.ifa_broadaddr = link_address("ff12:401b:" + pkey + "::ffff:ffff");
  }
  void add_address(const char* name, const std::string& text) {
    auto address = SocketAddress::ip(gid_of(text));
    add(name, static_cast<sockaddr*>(
                  std::memcpy(&addresses_.emplace_back(), address.get(), address.size())));
  }
  Result<IpoibInterface> find(std::uint16_t pkey = 0xFFFF) const {
    return find_ipoib_interface(&entries_.front(), "mlx5_0:1", gid_of("fe80::1"), pkey);
  }

 private:
  ifaddrs& add(const char* name, sockaddr* address) {
    ifaddrs& last = entries_.back();
    last.ifa_next = &entries_.emplace_back(ifaddrs{nullptr, const_cast<char*>(name), 0, address});
    return entries_.back();
  }
  sockaddr* link_address(const std::string& gid) {
    auto* bytes = reinterpret_cast<char*>(&addresses_.emplace_back());
    const sockaddr_ll link{
        .sll_family = AF_PACKET, .sll_hatype = ARPHRD_INFINIBAND, .sll_halen = 20};
    std::memcpy(bytes, &link, sizeof link);
    std::memcpy(bytes + offsetof(sockaddr_ll, sll_addr) + 4, gid_of(gid).bytes.data(), 16);
    return reinterpret_cast<sockaddr*>(bytes);
  }

  std::list<ifaddrs> entries_{{nullptr, const_cast<char*>("tun0")}};  // It has no address at all.
  std::list<sockaddr_storage> addresses_;
};

TEST_F(IpoibInterfaces, AreToldApartByPortAndPartitionAndPreferIpv4) {
  add_link("other", "fe80::2", "ffff", ready);
  add_link("parent", "fe80::1", "ffff", ready);
  add_link("child", "fe80::1", "8001", ready);
  add_address("other", "192.0.2.2");
  add_address("parent", "fe80::9");
  add_address("parent:1", "192.0.2.1");
  add_address("child", "fe80::8");
  auto parent = find().value();
  ASSERT_EQ(parent.addresses.size(), 2U);
  EXPECT_EQ(address_of(parent.addresses[0].get()).host, gid_of("192.0.2.1"));
  EXPECT_EQ(find(0x0001).value().name, "child");
}

TEST_F(IpoibInterfaces, ABondServesInPlaceOfItsMember) {
  add_link("ib0", "fe80::1", "ffff", ready);
  add_link("bond0", "fe80::1", "ffff", ready);
  add_address("bond0", "192.0.2.1");
  EXPECT_EQ(find().value().name, "bond0");
}

TEST_F(IpoibInterfaces, WhatIsMissingIsNamedWithItsRemedy) {
  EXPECT_TRUE(fails(find(), Status::unreachable, "`modprobe ib_ipoib`"));
  add_link("ib0", "fe80::1", "ffff", 0);
  EXPECT_TRUE(fails(find(), Status::unreachable, "`ip link set ib0 up`"));
  EXPECT_TRUE(fails(find(0x8001), Status::unreachable,
                    "`ip link add link ib0 name ib.8001 up type ipoib pkey 0x8001`"));
  add_link("ib0.8001", "fe80::1", "8001", IFF_UP | IFF_RUNNING);
  EXPECT_TRUE(fails(find(0x8001), Status::unreachable, "partition 0x8001 has the `ipoib` flag"));
  add_link("ib0.8002", "fe80::1", "8002", ready);
  EXPECT_TRUE(fails(find(0x8002), Status::unreachable, "`ip address add ADDRESS dev ib0.8002`"));
}

}  // namespace
}  // namespace weft::cm
