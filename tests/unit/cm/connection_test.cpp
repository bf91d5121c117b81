#include <thread>

#include "tests/unit/cm/ends.hpp"
#include "tests/waiting.hpp"

namespace weft::cm {
namespace {

using Connections = Ends;
WEFT_ON_EACH_ENGINE(Connections);

TEST_P(Connections, RcAndUcCarryDataBothWaysAndARequestInheritsItsListenersType) {
  for (const IdOptions& options : {IdOptions{PortSpace::tcp}, IdOptions{PortSpace::ib},
                                   IdOptions{PortSpace::ib, QpType::uc}}) {
    connect(options);
    EXPECT_EQ(far.space(), options.space);
    EXPECT_EQ(far.type(), options.type.value_or(QpType::rc));
    EXPECT_EQ(far.qp()->qp_type, options.type ? IBV_QPT_UC : IBV_QPT_RC);
    Mailbox here(near.protection_domain());
    Mailbox there(far.protection_domain());
    here.post_receive(near.qp());
    there.post_receive(far.qp());
    here.send(near.qp(), "out");
    EXPECT_EQ(there.receive(far.receive_completions()), "out");
    there.send(far.qp(), "back");
    EXPECT_EQ(here.receive(near.receive_completions()), "back");
    far = {};
    value_of(client.expect(EventKind::disconnected));
    near = {};
  }
}

TEST_P(Connections, AnImpossiblePairingOfSpaceAndTypeIsRefusedByName) {
  EXPECT_TRUE(fails(client.create_id({PortSpace::tcp, QpType::ud}), Status::invalid_argument,
                    "TCP port space carries only RC, not UD"));
  EXPECT_TRUE(fails(client.create_id({PortSpace::udp, QpType::xrc_send}), Status::invalid_argument,
                    "UDP port space carries only UD, not XRC send"));
  EXPECT_TRUE(
      fails(client.create_id({PortSpace::ipoib, QpType::rc}), Status::invalid_argument, "IPOIB"));
  EXPECT_TRUE(fails(client.create_id({.qkey = QKey{1}}), Status::invalid_argument, "only UD"));
  EXPECT_TRUE(fails(value_of(client.create_id({PortSpace::ib, QpType::xrc_send})).listen(),
                    Status::invalid_argument, "cannot listen"));
}

/// A peer that both listens and connects.
struct Equal {
  static constexpr IdOptions options{.exclusive = true};

  explicit Equal(Channel& own) : channel(own) {
    value_of(listener.bind({.port = 7}));
    value_of(listener.listen());
  }

  void step() {
    auto event = channel.wait(1ms);
    if (!event) return;
    if (event->kind == EventKind::connect_request) {
      incoming = std::move(event->request);
      value_of(incoming.create_qp());
      value_of(incoming.accept());
    } else if (event->kind == EventKind::established) {
      ++established;
    } else {
      EXPECT_EQ(event->kind, EventKind::crossed);
      EXPECT_EQ(event->error.status, Status::in_use);
      outgoing = {};
    }
  }

  void aim_at(const Equal& other) {
    outgoing = value_of(channel.create_id(options));
    value_of(outgoing.resolve(other.listener.local_address()));
    value_of(channel.expect(EventKind::address_resolved));
    value_of(outgoing.create_qp());
  }

  Channel& channel;
  Id listener = value_of(channel.create_id(options));
  Id outgoing;
  Id incoming;
  int established = 0;
};

TEST_P(Connections, ExclusiveIdsThatConnectToEachOtherEndWithOneConnection) {
  EXPECT_TRUE(fails(client.create_id({.space = PortSpace::udp, .exclusive = true}),
                    Status::unsupported, "only an RC id on the in-band engine"));
  if (!is_in_band()) {
    EXPECT_TRUE(fails(client.create_id(Equal::options), Status::unsupported, "in-band"));
    return;
  }
  Equal a(server);
  Equal b(client);
  a.aim_at(b);
  b.aim_at(a);
  value_of(a.outgoing.connect());
  // The first request may have arrived already.
  if (const auto second = b.outgoing.connect(); !second) {
    EXPECT_EQ(second.error().status, Status::in_use);
  }
  for (int turn = 0; turn != 30'000 && a.established + b.established < 2; ++turn) {
    a.step();
    b.step();
  }
  EXPECT_EQ(a.established, 1);
  EXPECT_EQ(b.established, 1);
  EXPECT_NE(static_cast<bool>(a.incoming), static_cast<bool>(b.incoming));
  Equal& accepter = a.incoming ? a : b;
  accepter.aim_at(a.incoming ? b : a);
  EXPECT_TRUE(fails(accepter.outgoing.connect(), Status::in_use, "exists or is being made"));
}

TEST_P(Connections, PrivateDataOfTheLongestSizeAndContextsArriveAndOneByteMoreIsRefused) {
  int marker = 0;
  listen({.context = &marker});
  near = resolve();
  value_of(near.create_qp());
  const std::string request(56, 'q');
  const std::string reply(196, 'p');
  EXPECT_TRUE(fails(near.connect({as_data(request + "!")}), Status::too_large,
                    "at most 56 bytes of private data, not 57"));
  value_of(near.connect({as_data(request)}));
  Event event = value_of(server.expect(EventKind::connect_request));
  EXPECT_EQ(as_text(event.private_data), request);
  EXPECT_EQ(event.id, listener.key());
  EXPECT_EQ(event.request.context(), &marker);
  value_of(event.request.create_qp());
  EXPECT_TRUE(
      fails(event.request.accept({as_data(reply + "!")}), Status::too_large, "at most 196"));
  value_of(event.request.accept({as_data(reply)}));
  EXPECT_EQ(as_text(value_of(client.expect(EventKind::established)).private_data), reply);
}

TEST_P(Connections, ARejectionCarriesItsDataAndDroppingARequestRejectsToo) {
  listen();
  for (const std::string why : {"busy", ""}) {
    near = resolve();
    value_of(
        near.connect({.qp_number = QpNumber{0x4000 + static_cast<std::uint32_t>(why.size())}}));
    far = next_request();
    if (!why.empty()) value_of(far.reject(as_data(why)));
    far = {};
    const Event event = value_of(client.wait());
    EXPECT_EQ(event.reason, RejectReason::by_application);
    EXPECT_EQ(as_text(event.private_data), why);
    EXPECT_TRUE(is_error(event.error, Status::refused, "application rejected"));
  }
}

TEST_P(Connections, AClosedPortIsNamedAsSuchForConnectedAndDatagramIds) {
  for (const PortSpace space : {PortSpace::tcp, PortSpace::udp}) {
    listen({space});
    near = resolve({space});
    listener = {};
    value_of(near.create_qp());
    value_of(near.connect());
    EXPECT_TRUE(fails(client.expect(EventKind::established), Status::refused,
                      "nothing listens on that port"));
  }
}

TEST_P(Connections, ACallInTheWrongStateSaysWhichStateItNeeds) {
  listen();
  Id id = value_of(client.create_id());
  EXPECT_TRUE(fails(id.connect(), Status::invalid_state, "the id is new, and must be resolved"));
  EXPECT_TRUE(fails(id.accept(), Status::invalid_state, "must be an unanswered request"));
  EXPECT_TRUE(fails(id.establish(), Status::invalid_state, "cannot establish"));
  EXPECT_TRUE(fails(id.disconnect(), Status::invalid_state, "must be established"));
  EXPECT_TRUE(fails(listener.listen(), Status::invalid_state, "the id is listening"));
  EXPECT_TRUE(fails(Id().listen(), Status::invalid_state, "empty"));
  id = resolve();
  EXPECT_TRUE(fails(id.connect(), Status::invalid_state, "no QP"));
  EXPECT_TRUE(fails(id.qp_attributes(IBV_QPS_RTR), Status::invalid_state, "connect_response"));
}

TEST_P(Connections, APortIsTakenOnlyWithinItsSpaceAndUntilItsIdIsGone) {
  listen({PortSpace::udp});
  const Address taken = listener.local_address();
  EXPECT_TRUE(
      fails(value_of(server.create_id({PortSpace::udp})).bind(taken), Status::in_use, "UDP space"));
  EXPECT_TRUE(value_of(server.create_id({PortSpace::tcp})).bind(taken));
  listener = {};
  EXPECT_TRUE(value_of(server.create_id({PortSpace::udp})).bind(taken));
}

TEST_P(Connections, DisconnectingFlushesTheQpAndTellsBothSides) {
  connect();
  Mailbox here(near.protection_domain());
  here.post_receive(near.qp());
  value_of(near.disconnect());
  EXPECT_EQ(here.receive(near.receive_completions()), "flushed");
  EXPECT_EQ(value_of(server.expect(EventKind::disconnected)).id, far.key());
  EXPECT_EQ(value_of(client.expect(EventKind::disconnected)).id, near.key());
  EXPECT_TRUE(far.disconnect());
}

TEST_P(Connections, TheDescriptorIsReadableExactlyWhileAnEventWaits) {
  listen();
  near = resolve();
  EXPECT_FALSE(test::becomes_readable(server.descriptor(), 0));
  value_of(near.create_qp());
  value_of(near.connect());
  EXPECT_TRUE(test::becomes_readable(server.descriptor()));
  listener = {};
  EXPECT_FALSE(test::becomes_readable(server.descriptor(), 0));
  EXPECT_TRUE(fails(server.wait(1ms), Status::timed_out, "waiting"));
  EXPECT_TRUE(fails(client.expect(EventKind::established), Status::refused, "rejected"));
}

TEST_P(Connections, SelfManagedQpsGetTheirAttributesAResponseAndEstablish) {
  listen();
  near = resolve();
  // Ids that never connect lend their QPs, which they have left in INIT.
  Id near_lender = resolve();
  Id far_lender = resolve();
  value_of(near_lender.create_qp());
  value_of(far_lender.create_qp());
  const auto bring_up = [](const Id& id, ibv_qp* qp) {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      auto transition = value_of(id.qp_attributes(state));
      ASSERT_EQ(ibv_modify_qp(qp, &transition.attributes, transition.mask), 0);
    }
  };
  value_of(near.connect({.qp_number = QpNumber{near_lender.qp()->qp_num}}));
  far = next_request();
  bring_up(far, far_lender.qp());
  value_of(far.accept({.qp_number = QpNumber{far_lender.qp()->qp_num}}));
  value_of(client.expect(EventKind::connect_response));
  bring_up(near, near_lender.qp());
  EXPECT_FALSE(server.poll());
  value_of(near.establish());
  value_of(server.expect(EventKind::established));

  Mailbox mailbox(near.protection_domain());
  mailbox.post_receive(far_lender.qp());
  mailbox.send(near_lender.qp(), "mine");
  EXPECT_EQ(mailbox.receive(far_lender.receive_completions()), "mine");
}

TEST_P(Connections, ManyAtOnceAllEndEstablishedAndThenDisconnected) {
  // Fewer where the kernel is emulated or retries take real time.
  const char* given = std::getenv("WEFT_TEST_CONNECTIONS");
  const std::size_t count = given != nullptr ? std::stoul(given) : 1000;
  const QpOptions small{.send_depth = 1, .receive_depth = 1};
  listen();
  std::thread serving([&] {
    std::vector<Id> accepted;
    for (std::size_t ended = 0; ended < count;) {
      Event event = value_of(server.wait());
      EXPECT_EQ(event.error.status, Status::ok) << event.error.message;
      ended += event.kind == EventKind::disconnected ? 1 : 0;
      if (!event.request) continue;
      value_of(event.request.create_qp(small));
      value_of(event.request.accept());
      accepted.push_back(std::move(event.request));
    }
    EXPECT_EQ(accepted.size(), count);
  });
  std::vector<Id> ids;
  while (ids.size() < count) value_of(ids.emplace_back(resolve()).create_qp(small));
  for (Id& id : ids) value_of(id.connect());
  for (std::size_t done = 0; done < count; ++done) value_of(client.expect(EventKind::established));
  for (Id& id : ids) value_of(id.disconnect());
  for (std::size_t done = 0; done < count; ++done) value_of(client.expect(EventKind::disconnected));
  serving.join();
}

TEST_P(Connections, AnAbsentHostGivesAnErrorThatNamesIt) {
  Channel hasty = value_of(Channel::open({.engine = GetParam(), .timeout = 300ms}));
  listen();
  Address absent = listener.local_address();
  absent.host.bytes[15] = 250;
  absent.lid = absent.lid != 0 ? 250 : 0;
  Id id = value_of(hasty.create_id());
  value_of(id.resolve(absent));
  Event event = value_of(hasty.wait());
  // Only RoCE asks the host for anything before connecting.
  if (event.kind == EventKind::address_resolved) {
    value_of(id.connect({.qp_number = QpNumber{9}}));
    EXPECT_TRUE(fails(hasty.expect(EventKind::established), Status::timed_out,
                      to_string(absent) + " does not answer"));
  } else {
    EXPECT_TRUE(is_error(event.error, Status::unreachable, ".250"));
  }
}

TEST(InBandChannel, ARequestWithoutTheCookieIsDroppedAndCounted) {
  Channel server = value_of(Channel::open());
  Channel client = value_of(Channel::open({.timeout = 300ms}));
  Id listener = value_of(server.create_id());
  value_of(listener.listen());
  Address guessed = listener.local_address();
  guessed.cookie ^= 2;
  Id id = value_of(client.create_id());
  value_of(id.resolve(guessed));
  value_of(client.expect(EventKind::address_resolved));
  value_of(id.connect({.qp_number = QpNumber{9}}));
  value_of(client.expect(EventKind::unreachable));
  EXPECT_FALSE(server.poll());
  EXPECT_GT(server.counters().dropped, 0U);
}

TEST(InBandChannel, AnIpAddressOrAWrongDeviceIsRefusedWithTheWayOut) {
  Id id = value_of(value_of(Channel::open()).create_id());
  EXPECT_TRUE(fails(id.resolve(value_of(Address::parse("192.0.2.1:7"))), Status::invalid_argument,
                    "librdmacm"));
  const auto wrong = Channel::open({.device = "nothing9"});
  ASSERT_FALSE(wrong);
  EXPECT_NE(wrong.error().message.find(ibv_get_device_name(id.device()->device)),
            std::string::npos);
}

TEST(CmAddress, EveryFormIsReadBackAndMalformedOnesAreRefused) {
  for (const std::string text : {"192.0.2.1", "192.0.2.1:7174", "2001:db8::1", "[2001:db8::1]:9",
                                 "weft:fe80::2:1/7/72/00000000deadbeef/7174"}) {
    EXPECT_EQ(to_string(value_of(Address::parse(text))), text);
  }
  EXPECT_EQ(value_of(Address::parse("[::1]", 5)).port, 5);
  EXPECT_TRUE(value_of(Address::parse("239.1.2.3")).is_multicast());
  for (const char* text :
       {"", ":7", "192.0.2.1:", "192.0.2.1:65536", "192.0.2.1:-1", "[::1", "weft:fe80::1/7/72/0/1",
        "weft:fe80::1/7/16777216/1/1", "weft:fe80::1/7/72/1", "weft:fe80::1/7/72/1/1/1"}) {
    EXPECT_TRUE(fails(Address::parse(text), Status::invalid_argument, text)) << text;
  }
}

}  // namespace
}  // namespace weft::cm
