#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tests/unit/bcast/fabric.hpp"
#include "weft/broadcast.hpp"

namespace weft::bcast::on_fabric {
namespace {

using Groups = std::vector<BroadcastGroup>;
using Buffer = std::vector<std::byte>;

constexpr std::size_t five_fragments = 20'000;

Buffer pattern(std::size_t size, std::size_t key) {
  Buffer bytes(size);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<std::byte>(key + i % 253);
  return bytes;
}

Status outcome(BroadcastGroup& group) {
  std::array<BroadcastCompletion, 1> completion;
  return eventually([&] { return group.poll(completion) == 1; }) ? completion[0].status
                                                                 : Status::timed_out;
}

/// One member after the other makes its call, so the rest are left to the service thread.
void expect_broadcast(Groups& groups, std::size_t root, std::size_t size) {
  std::vector<Buffer> buffers(groups.size(), Buffer(size));
  buffers[root] = pattern(size, root + size);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    ASSERT_EQ(groups[i].broadcast(buffers[i], root, nullptr), Status::ok);
  }
  for (std::size_t i = 0; i < groups.size(); ++i) {
    ASSERT_EQ(outcome(groups[i]), Status::ok) << groups[i].cause();
    EXPECT_TRUE(buffers[i] == buffers[root]) << "member " << i;
  }
}

/// Several members in one process, which take themselves for being on different nodes.
class Broadcasters : public testing::Test {
 protected:
  void open(std::initializer_list<const char*> nodes) {
    for (const char* node : nodes) {
      settings.node_id = node;
      broadcasters.push_back(Broadcaster::open(&settings).value());
      addresses.push_back(broadcasters.back().address());
    }
  }

  /// A group of the first `size` broadcasters, once it has formed.
  Groups form(std::size_t size, bool require_multicast = false) {
    const GroupOptions options{std::span(addresses).first(size), ++key, require_multicast};
    Groups groups;
    // Children first, so that their votes come before their parents have joined.
    for (std::size_t i = size; i-- > 0;)
      groups.insert(groups.begin(), broadcasters[i].join(options).value());
    for (BroadcastGroup& group : groups) {
      EXPECT_TRUE(
          eventually([&] { return group.poll({}) == 0 && group.state() != GroupState::forming; }));
    }
    return groups;
  }

  std::uint64_t repairs() const {
    std::uint64_t total = 0;
    for (const Broadcaster& each : broadcasters) total += each.statistics().bcast.repairs;
    return total;
  }

  Settings settings;
  std::vector<Broadcaster> broadcasters;
  std::vector<Address> addresses;
  std::uint64_t key = 0;
};

TEST_F(Broadcasters, LeadersMulticastAndTheRestAreServedThroughSharedMemory) {
  open({"a", "b", "b", "c", "a"});
  Groups groups = form(5);
  EXPECT_EQ(groups[4].state(), GroupState::multicast) << groups[4].cause();
  for (std::size_t root = 0; root < 5; ++root) expect_broadcast(groups, root, 1 + root * 30'000);
  expect_broadcast(groups, 2, 2'500'000);
  const Statistics follower = broadcasters[2].statistics();
  EXPECT_EQ(follower.bcast.multicast, 6U);
  EXPECT_GT(follower.lane(Lane::shm).bytes, 2'500'000U);
  EXPECT_EQ(follower.lane(Lane::ud).bytes + follower.lane(Lane::rc).bytes, 0U);
}

TEST_F(Broadcasters, TheFirstAMiddleOrTheLastPacketIsRepaired) {
  open({"a", "b", "c"});
  const Fault fragments("--drop-from-size", "1000", "0");
  for (const char* lost : {"1", "3", "5"}) {
    Groups groups = form(3);
    const std::uint64_t before = repairs();
    const Fault fault("--drop-multicast", lost, "none");
    expect_broadcast(groups, 2, five_fragments);
    EXPECT_GE(repairs() - before, 2U) << "packet " << lost;
  }
}

TEST_F(Broadcasters, ALostRepairIsSentAgain) {
  settings.lanes = {.shm = false, .rc = false};
  open({"a", "b"});
  Groups groups = form(2);
  const Fault with_data("--drop-from-size", "1000", "0");
  const Fault fragment("--drop-multicast", "1", "none");
  const Fault repair("--drop-unicast", "1", "none");
  expect_broadcast(groups, 1, 1000);
  EXPECT_GE(broadcasters[1].statistics().retransmits, 1U);
  EXPECT_EQ(repairs(), 1U);
}

TEST_F(Broadcasters, AFailedJoinSendsEveryoneToTheTreeOrFailsThemIfMulticastIsRequired) {
  open({"a", "b", "b"});
  const Fault fault("--fail-join", "all", "none");
  Groups lenient = form(3);
  EXPECT_EQ(lenient[2].state(), GroupState::tree);
  EXPECT_NE(lenient[2].cause().find("cannot join"), std::string::npos) << lenient[2].cause();
  expect_broadcast(lenient, 2, five_fragments);
  EXPECT_EQ(broadcasters[0].statistics().bcast.fallback, 1U);

  Buffer buffer(1);
  for (BroadcastGroup& strict : form(3, true)) {
    ASSERT_EQ(strict.broadcast(buffer, 0, nullptr), Status::ok);
    EXPECT_EQ(outcome(strict), Status::unreachable);
    EXPECT_EQ(strict.cause(), lenient[2].cause());
  }
}

TEST_F(Broadcasters, GroupsWithTheSameLeadersShareOneJoinAndOthersMeetTheCap) {
  settings.bcast_max_groups = 1;
  open({"a", "b", "c"});
  {
    Groups first = form(3);
    Groups second = form(3);
    EXPECT_EQ(second[0].state(), GroupState::multicast);
    expect_broadcast(second, 1, 100);
    EXPECT_NE(form(2)[1].cause().find("FI_WEFT_BCAST_MAX_GROUPS"), std::string::npos);
  }
  EXPECT_EQ(form(2)[1].state(), GroupState::multicast);
}

TEST_F(Broadcasters, TheDescriptorWakesAMemberThatSleeps) {
  open({"a", "b"});
  Groups groups = form(2);
  Buffer sent = pattern(100, 1);
  Buffer received(100);
  ASSERT_EQ(groups[1].broadcast(received, 0, nullptr), Status::ok);
  eventfd_t stale = 0;
  ::eventfd_read(broadcasters[1].wait_descriptor(), &stale);
  ASSERT_EQ(groups[0].broadcast(sent, 0, nullptr), Status::ok);
  ASSERT_TRUE(becomes_readable(broadcasters[1].wait_descriptor()));
  EXPECT_EQ(outcome(groups[1]), Status::ok);
  EXPECT_TRUE(received == sent);
}

TEST_F(Broadcasters, AMemberThatLeavesInMidBroadcastFailsTheOthers) {
  open({"a", "b", "c"});
  Groups groups = form(3);
  std::array buffers = {Buffer(8), Buffer(8)};
  ASSERT_EQ(groups[1].broadcast(buffers[0], 0, nullptr), Status::ok);
  ASSERT_EQ(groups[2].broadcast(buffers[1], 0, nullptr), Status::ok);
  groups.pop_back();
  EXPECT_EQ(outcome(groups[1]), Status::peer_failed);
  EXPECT_EQ(groups[1].cause(), "member 2 left the group with work unfinished");
}

TEST_F(Broadcasters, AMemberThatEndsAfterAllHaveLeftIsNoFailure) {
  open({"a", "a", "b"});
  form(3);
  broadcasters.erase(broadcasters.begin());
  for (Broadcaster& other : broadcasters) {
    EXPECT_TRUE(eventually([&] { return other.drained(); }));
    EXPECT_EQ(other.statistics().peers_failed, 0U);
  }
}

TEST_F(Broadcasters, AMemberThatCannotBeReachedFailsTheGroupWithinThePeerTimeout) {
  settings.peer_timeout = std::chrono::seconds(1);
  open({"a", "b"});
  Groups groups = form(2);
  const Fault fault("--outage", "on", "off");
  Buffer buffer(8);
  ASSERT_EQ(groups[1].broadcast(buffer, 0, nullptr), Status::ok);
  EXPECT_EQ(outcome(groups[1]), Status::peer_failed);
  EXPECT_TRUE(groups[1].cause().starts_with("member 0 is gone")) << groups[1].cause();
}

TEST_F(Broadcasters, WrongListsKeysAndRootsAreRefused) {
  open({"a", "b"});
  const auto refusal = [&](const std::vector<Address>& members) {
    return broadcasters[0].join({members, key}).error().status;
  };
  Groups groups = form(2);
  EXPECT_EQ(refusal({addresses[1]}), Status::invalid_argument);
  EXPECT_EQ(refusal({addresses[0], addresses[0]}), Status::invalid_argument);
  EXPECT_EQ(refusal({addresses[0], Address{}}), Status::invalid_argument);
  EXPECT_EQ(refusal(addresses), Status::in_use);
  EXPECT_EQ(groups[0].broadcast({}, 2, nullptr), Status::invalid_argument);
}

}  // namespace
}  // namespace weft::bcast::on_fabric
