#include "weft/datagram.hpp"

#include <arpa/inet.h>

#include <array>

#include "core/bcast/packet.hpp"
#include "core/lane/address.hpp"
#include "tests/unit/bcast/fabric.hpp"

namespace weft::bcast::on_fabric {
namespace {

class Datagrams : public testing::Test {
 protected:
  template <typename Destination>
  Status send(const Destination& to, std::string text, std::optional<std::uint64_t> data = {}) {
    const std::size_t half = text.size() / 2;
    const std::array segments = {iovec{text.data(), half},
                                 iovec{text.data() + half, text.size() - half}};
    return sender.send(to, {.segments = segments, .data = data});
  }

  std::string next_text(DatagramEndpoint& endpoint) {
    EXPECT_TRUE(eventually([&] { return endpoint.poll(std::span(&last, 1)) == 1; }));
    return std::string(as_text(last.payload));
  }

  DatagramEndpoint sender = DatagramEndpoint::open().value();
  DatagramEndpoint receiver = DatagramEndpoint::open().value();
  Datagram last;
  const in_addr group_address = {::inet_addr("239.192.0.77")};
};

TEST_F(Datagrams, ArriveOneByOneWithTheirDataWords) {
  ASSERT_EQ(send(receiver.address(), "first", 0), Status::ok);
  ASSERT_EQ(send(receiver.address(), ""), Status::ok);
  EXPECT_EQ(next_text(receiver), "first");
  EXPECT_EQ(last.data, 0U);
  EXPECT_FALSE(last.multicast);
  EXPECT_EQ(next_text(receiver), "");
  EXPECT_FALSE(last.data);
}

TEST_F(Datagrams, FillTheMtuAndNoMore) {
  const std::string largest(sender.max_size(), 'x');
  EXPECT_EQ(send(receiver.address(), largest + "x"), Status::too_large);
  ASSERT_EQ(send(receiver.address(), largest), Status::ok);
  EXPECT_EQ(next_text(receiver), largest);
}

TEST_F(Datagrams, WithoutTheCookieAreDroppedAndCounted) {
  lane::EndpointAddress stale = lane::decode(receiver.address()).value();
  ++stale.cookie;
  ASSERT_EQ(send(lane::encode(stale), "stranger"), Status::ok);
  ASSERT_EQ(send(receiver.address(), "friend"), Status::ok);
  EXPECT_EQ(next_text(receiver), "friend");
  EXPECT_EQ(receiver.statistics().dropped_stranger, 1U);
  EXPECT_EQ(send(Address{}, "nobody"), Status::invalid_argument);
}

TEST_F(Datagrams, WakeASleeper) {
  ASSERT_TRUE(receiver.prepare_wait());
  EXPECT_FALSE(becomes_readable(receiver.wait_descriptor(), 0));
  ASSERT_EQ(send(receiver.address(), "wake"), Status::ok);
  EXPECT_TRUE(becomes_readable(receiver.wait_descriptor()));
  EXPECT_FALSE(receiver.prepare_wait());
  EXPECT_EQ(next_text(receiver), "wake");
}

TEST_F(Datagrams, ReachAllMembersOfAGroupUntilTheyLeave) {
  const MulticastGroup group = sender.join(group_address).value();
  const MulticastGroup joined = receiver.join(group_address).value();
  ASSERT_EQ(send(group, "all"), Status::ok);
  EXPECT_EQ(next_text(sender), "all");
  EXPECT_EQ(next_text(receiver), "all");
  EXPECT_TRUE(last.multicast);

  ASSERT_TRUE(receiver.leave(joined));
  ASSERT_EQ(send(group, "members only"), Status::ok);
  ASSERT_EQ(send(receiver.address(), "unicast"), Status::ok);
  EXPECT_EQ(next_text(receiver), "unicast");
}

TEST_F(Datagrams, WrongJoinsAndLeavesAreRefused) {
  EXPECT_EQ(sender.join({::inet_addr("192.0.2.1")}).error().status, Status::invalid_argument);
  const MulticastGroup group = sender.join(group_address).value();
  EXPECT_EQ(sender.join(group_address).error().status, Status::in_use);
  ASSERT_TRUE(sender.leave(group));
  EXPECT_EQ(sender.leave(group).error().status, Status::not_found);
  EXPECT_EQ(send(group, "gone"), Status::invalid_argument);
}

}  // namespace
}  // namespace weft::bcast::on_fabric
