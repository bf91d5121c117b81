#include "tests/unit/cm/network.hpp"

namespace weft::cm {
namespace {

class InBand : public ::testing::Test {
 protected:
  Connection& request(const Service& service = {1}, const ConnectOptions& options = offer(0x11)) {
    Connection* id = value_of(client.connect(Network::remote(2), service, options, network.now));
    network.run_for(1ms);
    return *id;
  }
  Connection& incoming() { return *next_event(server, EventKind::connect_request).id; }
  /// Runs a handshake up to the client's connect_response.
  void respond() {
    value_of(server.listen({1}));
    active = &request();
    passive = &incoming();
    value_of(server.accept(*passive, offer(0x22), network.now));
    network.run_for(1ms);
    next_event(client, EventKind::connect_response);
  }
  void connect() {
    respond();
    value_of(client.establish(*active));
    network.run_for(1ms);
    next_event(server, EventKind::established);
  }

  Network network;
  InBandEngine& client = network.add(1);
  InBandEngine& server = network.add(2, IBV_MTU_1024);
  Connection* active = nullptr;
  Connection* passive = nullptr;
};

TEST_F(InBand, BothSidesGetMatchingQpParametersAndTheSmallerMtu) {
  connect();
  const verbs::QpParameters& near = active->parameters();
  const verbs::QpParameters& far = passive->parameters();
  EXPECT_EQ(near.remote_qp, QpNumber{0x22});
  EXPECT_EQ(far.remote_qp, QpNumber{0x11});
  EXPECT_EQ(near.send_psn, far.receive_psn);
  EXPECT_EQ(far.send_psn, near.receive_psn);
  EXPECT_NE(near.send_psn, far.send_psn);
  EXPECT_EQ(near.mtu, IBV_MTU_1024);
  EXPECT_EQ(far.mtu, IBV_MTU_1024);
  EXPECT_EQ(near.path.dlid, 2);
  EXPECT_EQ(verbs::to_gid(far.path.grh.dgid), Network::remote(1).gid);
  EXPECT_EQ(far.retry_count, 6);
  EXPECT_EQ(near.rnr_retry, 7);
}

TEST_F(InBand, ReadsInFlightAreLimitedByBothSides) {
  value_of(server.listen({1}));
  Connection& near =
      request({1}, {.qp_number = QpNumber{1}, .responder_resources = 2, .initiator_depth = 9});
  Connection& far = incoming();
  value_of(server.accept(far, {.qp_number = QpNumber{2}, .responder_resources = 4}, network.now));
  network.run_for(1ms);
  EXPECT_EQ(near.parameters().initiator_depth, 4);
  EXPECT_EQ(far.parameters().responder_resources, 4);
  EXPECT_EQ(far.parameters().initiator_depth, 2);
}

TEST_F(InBand, ALostRejectionIsRepeatedWithItsDataAndMakesNoSecondRequest) {
  value_of(server.listen({1}));
  request();
  Connection& id = incoming();
  value_of(server.reject(id, as_data("full"), network.now));
  server.release(id, network.now);
  network.take(0);
  network.run_for(1s);
  const auto event = next_event(client, EventKind::rejected);
  EXPECT_EQ(event.reason, RejectReason::by_application);
  EXPECT_EQ(as_text(event.private_data), "full");
  EXPECT_FALSE(server.pop_event());
}

TEST_F(InBand, AClosedPortAndAWrongQpTypeAreRejectedWithoutKeepingState) {
  value_of(server.listen({2, QpType::uc}));
  for (const QpType type : {QpType::rc, QpType::xrc_send, QpType::ud}) {
    request({1, type});
    EXPECT_EQ(next_event(client, EventKind::rejected).reason, RejectReason::no_listener);
    request({2, type});
    EXPECT_EQ(next_event(client, EventKind::rejected).reason, RejectReason::wrong_qp_type);
  }
  EXPECT_EQ(server.id_count(), 1U);
}

TEST_F(InBand, AnAbsentPeerIsTriedEverLessOftenUntilPatienceEnds) {
  network.remove(2);
  request();
  network.run_for(299s);
  EXPECT_FALSE(client.pop_event());
  EXPECT_GT(network.history.size(), 100U);
  EXPECT_LT(network.history.size(), 210U);
  network.run_for(1s);
  next_event(client, EventKind::unreachable);
}

TEST_F(InBand, ASlowListenerEarnsOneExtensionByItsReceipt) {
  InBandEngine& hasty = network.add(3, IBV_MTU_1024, 1s);
  value_of(server.listen({1}));
  value_of(hasty.connect(Network::remote(2), {1}, offer(1), network.now));
  network.run_for(4min);
  EXPECT_FALSE(hasty.pop_event());
  network.run_for(6min);
  next_event(hasty, EventKind::unreachable);
  incoming();
  EXPECT_EQ(next_event(server, EventKind::rejected).reason, RejectReason::timeout);
}

TEST_F(InBand, AReceiptQuietsTheRetries) {
  value_of(server.listen({1}));
  request();
  network.run_for(1s);
  EXPECT_EQ(client.counters().retransmissions, 1U);
}

TEST_F(InBand, ALostRtuIsSentAgainWhenTheReplyIsRepeated) {
  respond();
  value_of(client.establish(*active));
  network.take(0);
  network.run_for(1s);
  next_event(server, EventKind::established);
}

TEST_F(InBand, DataBeforeTheRtuEstablishesOnce) {
  respond();
  value_of(client.establish(*active));
  server.notify_data(*passive);
  next_event(server, EventKind::established);
  network.run_for(1s);
  EXPECT_FALSE(server.pop_event());
}

TEST_F(InBand, CrossingDisconnectsGiveEachSideOneEventAndThenTimeWaitEnds) {
  connect();
  value_of(client.disconnect(*active, network.now));
  value_of(server.disconnect(*passive, network.now));
  network.run_for(1min);
  for (InBandEngine* engine : {&client, &server}) {
    next_event(*engine, EventKind::disconnected);
    next_event(*engine, EventKind::timewait_exit);
    EXPECT_FALSE(engine->pop_event());
  }
}

TEST_F(InBand, DisconnectingFromADeadPeerEnds) {
  connect();
  network.remove(2);
  value_of(client.disconnect(*active, network.now));
  network.run_for(6min);
  EXPECT_EQ(next_event(client, EventKind::disconnected).reason, RejectReason::timeout);
}

TEST_F(InBand, ManyXrcIdsShareOneSendingAndOneReceivingQp) {
  value_of(server.listen({1, QpType::xrc_receive}));
  for (int round = 0; round < 3; ++round) {
    Connection& near = request({1, QpType::xrc_send});
    value_of(server.accept(incoming(), offer(0x22), network.now));
    network.run_for(1ms);
    next_event(client, EventKind::connect_response);
    EXPECT_EQ(near.parameters().remote_qp, QpNumber{0x22});
    EXPECT_EQ(near.parameters().send_psn, verbs::Psn{0});
    EXPECT_GT(near.parameters().initiator_depth, 0);
  }
}

TEST_F(InBand, ALookupBringsTheListenersQpAndQkeyEvenIfTheFirstReplyIsLost) {
  value_of(server.listen({.id = 1, .type = QpType::ud, .qkey = QKey{0xBEEF}}));
  Connection& near = request({1, QpType::ud});
  value_of(server.accept(incoming(), offer(0x22, "here"), network.now));
  network.take(0);
  network.run_for(1s);
  EXPECT_EQ(as_text(next_event(client, EventKind::established).private_data), "here");
  EXPECT_EQ(near.parameters().qkey, QKey{0xBEEF});
  EXPECT_EQ(near.parameters().remote_qp, QpNumber{0x22});
  EXPECT_FALSE(server.pop_event());
}

TEST_F(InBand, ARequestBeyondTheBacklogWaitsForRoom) {
  value_of(server.listen({1}, 1));
  request();
  request();
  Connection& first = incoming();
  EXPECT_FALSE(server.pop_event());
  value_of(server.accept(first, offer(2), network.now));
  network.run_for(1s);
  incoming();
}

TEST_F(InBand, AStrangerCannotEndAnotherPeersConnection) {
  connect();
  value_of(client.disconnect(*active, network.now));
  EXPECT_TRUE(server.receive(99, network.take(0).mad, network.now));
  EXPECT_EQ(passive->state(), State::established);
}

TEST_F(InBand, MalformedMessagesAreCounted) {
  value_of(server.listen({1}));
  EXPECT_FALSE(server.receive(1, as_data("short"), network.now));
  EXPECT_FALSE(server.receive(
      1, encode({.body = Request{.local_id = CommunicationId{1}, .service_id = 1, .mtu = 9}}),
      network.now));
  EXPECT_EQ(server.counters().malformed, 2U);
  EXPECT_FALSE(server.pop_event());
}

TEST_F(InBand, BadCallsAreRefusedAndChangeNothing) {
  value_of(server.listen({1}));
  const std::string long_text(197, 'x');
  EXPECT_TRUE(fails(server.listen({1}), Status::in_use, "listener"));
  EXPECT_TRUE(fails(client.connect({2}, {1}, offer(1, long_text), network.now), Status::too_large,
                    "at most 92"));
  EXPECT_TRUE(fails(client.establish(request()), Status::invalid_state, "waiting for the answer"));
  Connection& id = incoming();
  EXPECT_TRUE(
      fails(server.accept(id, offer(1, long_text), network.now), Status::too_large, "at most 196"));
  EXPECT_TRUE(
      fails(server.reject(id, as_data(long_text), network.now), Status::too_large, "at most 148"));
  EXPECT_TRUE(server.accept(id, offer(1), network.now));
}

}  // namespace
}  // namespace weft::cm
