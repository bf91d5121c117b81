#include <bit>

#include "tests/unit/cm/ends.hpp"

namespace weft::cm {
namespace {

QKey qkey_of(const Id& id) {
  ibv_qp_attr attributes = {};
  ibv_qp_init_attr creation = {};
  EXPECT_EQ(ibv_query_qp(id.qp(), &attributes, IBV_QP_QKEY, &creation), 0);
  return QKey{attributes.qkey};
}

class Datagrams : public Ends {
 protected:
  /// A UD id on the server's channel that has a device.
  Id member(const IdOptions& options = {PortSpace::udp}) {
    Id id = value_of(server.create_id(options));
    if (options.space != PortSpace::ipoib) value_of(id.bind(local()));
    value_of(id.resolve(group));
    value_of(server.expect(EventKind::address_resolved));
    return id;
  }
  Event join(Id& id, JoinMode mode = JoinMode::full) {
    value_of(id.join(group, mode));
    return value_of(server.expect(EventKind::multicast_joined));
  }
  bool is_infiniband() {
    const Id id = member();
    ibv_port_attr port = {};
    ibv_query_port(id.device(), id.port_number(), &port);
    return port.link_layer == IBV_LINK_LAYER_INFINIBAND;
  }

  Address group = value_of(Address::parse("239.129.2.3"));
};
WEFT_ON_EACH_ENGINE(Datagrams);

TEST_P(Datagrams, TheQkeyArrivesInEveryEventAndIsWhatTheQpsGet) {
  const QKey qkey = is_in_band() ? QKey{0x7E57} : default_qkey;
  for (const PortSpace space : {PortSpace::udp, PortSpace::ib}) {
    listen({space, QpType::ud, qkey});
    near = value_of(client.create_id({space, QpType::ud}));
    value_of(near.resolve(listener.local_address()));
    EXPECT_EQ(value_of(client.expect(EventKind::address_resolved)).qkey, default_qkey);
    value_of(near.create_qp());
    EXPECT_EQ(qkey_of(near), default_qkey);
    value_of(near.connect({as_data("who?")}));

    Event request = value_of(server.expect(EventKind::connect_request));
    EXPECT_EQ(request.qkey, qkey);
    EXPECT_EQ(as_text(request.private_data), "who?");
    far = std::move(request.request);
    value_of(far.create_qp());
    EXPECT_EQ(qkey_of(far), qkey);
    Mailbox mailbox(far.protection_domain());
    mailbox.post_receive(far.qp());
    value_of(far.accept({as_data("me")}));

    const Event found = value_of(client.expect(EventKind::established));
    EXPECT_EQ(found.qkey, qkey);
    EXPECT_EQ(qkey_of(near), qkey);
    EXPECT_EQ(as_text(found.private_data), "me");
    mailbox.send(near.qp(), "datagram", &found);
    EXPECT_EQ(mailbox.receive(far.receive_completions()), "datagram");
    EXPECT_TRUE(fails(near.disconnect(), Status::invalid_state, "no connection"));
  }
}

TEST_P(Datagrams, MembersReceiveWhetherTheyJoinedBeforeOrAfterTheirQpExisted) {
  Id early = member();
  Id late = member();
  Id sender = member();
  join(early);
  for (Id* id : {&early, &late, &sender}) value_of(id->create_qp());
  join(late);
  const Event joined = join(sender, JoinMode::send_only);
  EXPECT_EQ(joined.group, group);
  EXPECT_EQ(joined.qp_number, verbs::multicast_qp_number);

  Mailbox mailbox(sender.protection_domain());
  for (Id* id : {&early, &late, &sender}) mailbox.post_receive(id->qp());
  mailbox.send(sender.qp(), "to all", &joined);
  EXPECT_EQ(mailbox.receive(early.receive_completions()), "to all");
  EXPECT_EQ(mailbox.receive(late.receive_completions()), "to all");
  EXPECT_EQ(mailbox.receive(sender.receive_completions(), 20ms), "nothing");

  // One leaves, and the other's new QP is attached in place of its old one.
  value_of(early.leave(group));
  late.destroy_qp();
  value_of(late.create_qp());
  for (Id* id : {&early, &late}) mailbox.post_receive(id->qp());
  mailbox.send(sender.qp(), "to one", &joined);
  EXPECT_EQ(mailbox.receive(late.receive_completions()), "to one");
  EXPECT_EQ(mailbox.receive(early.receive_completions(), 20ms), "nothing");
}

TEST_P(Datagrams, AnIpoibIdJoinsIpoibsGroupAndItsQpTakesTheGroupsQkey) {
  if (!is_infiniband()) GTEST_SKIP() << "IPoIB needs an InfiniBand link";
  Id id = member({PortSpace::ipoib});
  value_of(id.create_qp());
  const Event joined = join(id);
  EXPECT_EQ(to_string(std::bit_cast<verbs::Gid>(joined.path.grh.dgid)), "ff12:401b:ffff::f81:203");
  EXPECT_NE(joined.qkey, default_qkey);
  EXPECT_EQ(qkey_of(id), joined.qkey);
  Mailbox mailbox(id.protection_domain());
  mailbox.post_receive(id.qp());
  mailbox.send(id.qp(), "over IPoIB's group", &joined);
  EXPECT_EQ(mailbox.receive(id.receive_completions()), "over IPoIB's group");
  EXPECT_TRUE(fails(id.connect(), Status::unsupported, "only joins and leaves"));
  EXPECT_TRUE(fails(id.listen(), Status::unsupported, "only joins and leaves"));
}

TEST_P(Datagrams, BadJoinsAndLeavesAreRefused) {
  Id id = member();
  EXPECT_TRUE(fails(id.join(value_of(Address::parse("192.0.2.9"))), Status::invalid_argument,
                    "not a multicast"));
  EXPECT_TRUE(fails(id.leave(group), Status::not_found, "has not joined 239.129.2.3"));
  join(id);
  EXPECT_TRUE(fails(id.join(group), Status::in_use, "already"));
  EXPECT_TRUE(fails(value_of(server.create_id()).join(group), Status::invalid_argument, "only UD"));
}

TEST_P(Datagrams, AChosenQkeyIsNeverReplacedSilently) {
  const IdOptions chosen{.space = PortSpace::udp, .qkey = QKey{0x7E57}};
  if (!is_in_band()) {
    EXPECT_TRUE(fails(server.create_id(chosen), Status::unsupported, "in-band"));
    return;
  }
  Id id = member(chosen);
  value_of(id.join(group));
  EXPECT_TRUE(
      fails(server.expect(EventKind::multicast_joined), Status::invalid_argument, "one qkey"));
}

}  // namespace
}  // namespace weft::cm
