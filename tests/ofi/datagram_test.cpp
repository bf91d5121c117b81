#include <arpa/inet.h>

#include <cstdlib>
#include <thread>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

class Datagrams : public testing::Test {
 protected:
  void SetUp() override {
    if (find_info(make_hints(FI_MSG, FI_EP_DGRAM).get())) return;
    ASSERT_EQ(std::getenv("OFI_TEST_HAS_PORT"), nullptr);
    GTEST_SKIP() << "datagrams need a port";
  }

  static void expect(const Party& party, std::string& buffer) {
    must(fi_recv(party.endpoint, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, &buffer));
  }

  const PartyOptions options{
      .capabilities = FI_MSG | FI_MULTICAST, .type = FI_EP_DGRAM, .counted = FI_RECV};
};

TEST_F(Datagrams, TheLargestArrivesAndALargerOneIsRefused) {
  const Pair pair(options);
  const std::size_t size = pair.a.info->ep_attr->max_msg_size;
  const std::string sent = pattern(size + 1);
  std::string received(size, '\0');
  expect(pair.b, received);
  EXPECT_EQ(fi_send(pair.a.endpoint, sent.data(), size + 1, nullptr, 0, nullptr), -FI_EMSGSIZE);
  pair.a.post(
      [&] { return fi_senddata(pair.a.endpoint, sent.data(), size, nullptr, 9, 0, context(1)); });
  EXPECT_EQ(pair.a.next().op_context, context(1));
  const fi_cq_err_entry entry = pair.b.next();
  EXPECT_EQ(entry.flags, FI_MSG | FI_RECV | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(entry.data, 9);
  EXPECT_TRUE(received == sent.substr(0, size));
  EXPECT_EQ(fi_cntr_read(pair.b.counter), 1);
}

TEST_F(Datagrams, AReceiveCanBeCancelledOrTruncated) {
  const Pair pair(options);
  std::string cancelled = "....";
  std::string small = "..";
  expect(pair.b, cancelled);
  expect(pair.b, small);
  must(fi_cancel(&pair.b.endpoint->fid, &cancelled));
  EXPECT_EQ(pair.b.next().err, FI_ECANCELED);
  pair.a.post([&] { return fi_inject(pair.a.endpoint, "weft!", 5, 0); });
  const fi_cq_err_entry entry = pair.b.next();
  EXPECT_EQ(entry.err, FI_ETRUNC);
  EXPECT_EQ(entry.olen, 3);
  EXPECT_EQ(small + cancelled, "we....");
}

TEST_F(Datagrams, AnArrivalWakesASleeper) {
  const Pair pair(options);
  std::string buffer = "....";
  expect(pair.b, buffer);
  const std::jthread sender([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    pair.a.post([&] { return fi_inject(pair.a.endpoint, "weft", 4, 0); });
  });
  must(fi_cntr_wait(pair.b.counter, 1, -1));
  EXPECT_EQ(buffer, "weft");
}

TEST_F(Datagrams, OneSendReachesEveryMemberOfAGroup) {
  Pair pair(options);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {inet_addr("127.0.0.1")}};
  fid_mc* group = nullptr;
  EXPECT_EQ(fi_join(pair.a.endpoint, &address, 0, &group, nullptr), -FI_EINVAL);
  address.sin_addr.s_addr = inet_addr("239.1.2.3");
  std::string at_a = "....";
  std::string at_b = "....";
  for (Party* party : {&pair.b, &pair.a}) {
    must(fi_join(party->endpoint, &address, 0, &group, context(4)));
    EXPECT_EQ(party->next_event(FI_JOIN_COMPLETE).fid, &party->own(group)->fid);
    expect(*party, party == &pair.a ? at_a : at_b);
  }
  pair.a.post([&] { return fi_inject(pair.a.endpoint, "weft", 4, fi_mc_addr(group)); });
  EXPECT_EQ(pair.a.next().len + pair.b.next().len, 8);
  EXPECT_EQ(at_a + at_b, "weftweft");
}

}  // namespace
}  // namespace weft::ofi_test
