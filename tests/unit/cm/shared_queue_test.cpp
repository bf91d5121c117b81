#include "tests/unit/cm/ends.hpp"

namespace weft::cm {
namespace {

class SharedQueues : public Ends {
 protected:
  /// Connects a new client id. The request gets `owner`'s SRQ, or a new one if `owner` is empty.
  std::pair<Id, Id> connect_through(const Id& owner, const IdOptions& options) {
    Id active = resolve(options);
    value_of(active.create_qp());
    value_of(active.connect());
    Id passive = next_request();
    value_of(owner ? passive.share_srq(owner) : passive.create_srq());
    value_of(passive.create_qp());
    accept(passive);
    return {std::move(active), std::move(passive)};
  }

  void expect_one_srq_serves_two_ids(const IdOptions& listening, const IdOptions& connecting) {
    listen(listening);
    auto first = connect_through({}, connecting);
    auto second = connect_through(first.second, connecting);
    EXPECT_EQ(first.second.srq(), second.second.srq());
    EXPECT_EQ(first.second.receive_completions(), second.second.receive_completions());
    Mailbox mailbox(first.second.protection_domain());
    const auto expect_delivery = [&](const Id& from) {
      mailbox.post_receive(nullptr, second.second.srq());
      mailbox.send(from.qp(), "shared", nullptr, second.second.srq_number());
      EXPECT_EQ(mailbox.receive(second.second.receive_completions()), "shared");
    };
    expect_delivery(first.first);
    first = {};
    expect_delivery(second.first);
  }
};
WEFT_ON_EACH_ENGINE(SharedQueues);

TEST_P(SharedQueues, ABasicSrqServesTwoIdsAndOutlivesItsMaker) {
  expect_one_srq_serves_two_ids({}, {});
}

TEST_P(SharedQueues, AnXrcSrqServesTwoIdsAndOutlivesItsMaker) {
  if (!has_xrc()) GTEST_SKIP() << "the device has no XRC";
  expect_one_srq_serves_two_ids({PortSpace::ib, QpType::xrc_receive},
                                {PortSpace::ib, QpType::xrc_send});
}

TEST_P(SharedQueues, TheCompletionQueueLivesWhileTheQpOrTheSrqDoesAndIsFreedAfterBoth) {
  listen();
  for (const QpType type : {QpType::rc, QpType::xrc_receive}) {
    if (type != QpType::rc && !has_xrc()) continue;
    for (const bool qp_first : {true, false}) {
      Id id = resolve({PortSpace::ib, type});
      // A channel counts its queues, and cannot be destroyed before them.
      ibv_comp_channel* channel = ibv_create_comp_channel(id.device());
      value_of(id.create_srq({.completion_channel = channel}));
      value_of(id.create_qp());
      ibv_cq* queue = id.receive_completions();
      qp_first ? id.destroy_qp() : id.destroy_srq();
      if (qp_first || type == QpType::rc) {
        ibv_wc completion;
        ASSERT_EQ(id.receive_completions(), queue);
        EXPECT_EQ(ibv_poll_cq(queue, 1, &completion), 0);
        ASSERT_NE(ibv_destroy_comp_channel(channel), 0);
      }
      qp_first ? id.destroy_srq() : id.destroy_qp();
      EXPECT_EQ(id.receive_completions(), nullptr);
      EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
    }
  }
}

TEST_P(SharedQueues, WhatTheCallerSuppliesIsUsedAndNotFreed) {
  listen();
  Id id = resolve();
  ibv_pd* domain = ibv_alloc_pd(id.device());
  ibv_cq* queue = ibv_create_cq(id.device(), 128, nullptr, nullptr, 0);
  value_of(id.create_srq({.protection_domain = domain, .completions = queue}));
  value_of(id.create_qp({.send_completions = queue}));
  EXPECT_EQ(id.qp()->pd, domain);
  EXPECT_EQ(id.qp()->recv_cq, queue);
  id = {};
  EXPECT_EQ(ibv_destroy_cq(queue), 0);
  EXPECT_EQ(ibv_dealloc_pd(domain), 0);
}

TEST_P(SharedQueues, AnSrqThatCouldNotBeUsedIsRefused) {
  listen();
  Id id = resolve();
  EXPECT_TRUE(fails(id.share_srq(listener), Status::invalid_argument, "no SRQ"));
  value_of(id.create_qp());
  EXPECT_TRUE(fails(id.create_srq(), Status::invalid_state, "SRQ first"));
  EXPECT_TRUE(fails(resolve({PortSpace::ib, QpType::xrc_send}).create_srq(),
                    Status::invalid_argument, "XRC send"));
  value_of(listener.create_srq());
  Id target = resolve({PortSpace::ib, QpType::xrc_receive});
  EXPECT_TRUE(fails(target.share_srq(listener), Status::invalid_argument, "a basic SRQ"));
  if (!has_xrc()) {
    EXPECT_TRUE(fails(target.create_srq(), Status::unsupported, "does not support XRC"));
  }
}

}  // namespace
}  // namespace weft::cm
