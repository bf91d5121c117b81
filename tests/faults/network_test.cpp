// A fabric that loses packets, a device that reports errors, and packets from strangers.
#include <fmt/core.h>

#include "core/lane/address.hpp"
#include "core/lane/datagram_format.hpp"
#include "core/topo/choice.hpp"
#include "core/verbs/datagram_port.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

void join_pair(Process& me) {
  me.join();
  if (me.rank < 2) me.warm_up(1 - me.rank);
  me.barrier();
}

/// Rank 0 causes a fault in the middle of a stream, and ends it after `time`.
void stream_through(Process& me, const char* begin, std::chrono::milliseconds time,
                    const char* end) {
  me.stream(1 - me.rank, 200, [&] {
    if (me.rank == 0) control(begin);
    me.barrier();
    Request& probe = me.send(1 - me.rank, 0, 0, Flags::tagged | Flags::confirm);
    me.poll_for(time);
    EXPECT_FALSE(probe.outcome.has_value());
    me.all_see(end);
    me.succeed(probe);
  });
}

TEST(Network, OneTenAndThirtyPercentLossDeliverOnceAndInOrder) {
  run({.lanes = network_lanes}, [](Process& me) {
    for (const char* loss : {"0.01", "0.1", "0.3"}) {
      me.all_see(fmt::format("--loss {} --duplicate 0.05 --reorder 0.05", loss));
      me.join();
      me.stream(1 - me.rank, 300);
    }
    if (me.lanes == "ud") {
      EXPECT_GT(me.statistics().retransmits, 0U);
    }
    EXPECT_EQ(job_log(), "");
  });
}

TEST(Network, ThreeSecondsOfTotalLossDeliverOnceAndInOrder) {
  run({.lanes = network_lanes}, [](Process& me) {
    join_pair(me);
    stream_through(me, "--outage on", 3s, "--outage off");
    if (me.lanes != default_lanes) {
      EXPECT_EQ(job_log(), "");
    }
  });
}

TEST(Network, APeerWhoseRoceConnectionStallsRestsOnUd) {
  run({.lanes = {"ud,rc"}, .fabric = "--link roce"}, [](Process& me) {
    join_pair(me);
    stream_through(me, "--outage on", 1500ms, "--outage off");
    me.poll_for(100ms);
    me.stream(1 - me.rank, 50);
    const std::uint64_t on_rc = me.statistics().lane(Lane::rc).messages;
    EXPECT_GT(on_rc, 0U);
    me.stream(1 - me.rank, 500);
    EXPECT_EQ(me.statistics().lane(Lane::rc).messages, on_rc);
    expect_one_notice({"go back to the ud lane", "PFC"});
  });
}

TEST(Network, AnOutageAtFirstContactOnlyDelaysIt) {
  run({.lanes = network_lanes}, [](Process& me) {
    me.join();
    me.all_see("--outage on");
    stream_through(me, "--outage on", 1s, "--outage off");
  });
}

TEST(Network, APortThatGoesDownAndComesBackDeliversOnceAndInOrder) {
  run({.lanes = network_lanes}, [](Process& me) {
    join_pair(me);
    stream_through(me, "port-down --node 1", 1s, "port-up --node 1");
    expect_one_notice({"port soft0:1 is down", "cable"});
  });
}

TEST(Network, AnOutageBeyondTheRetriesOfAConnectionFailsItsPeerButNotOneOnUd) {
  run({.lanes = network_lanes}, [](Process& me) {
    join_pair(me);
    if (me.lanes == "ud") return stream_through(me, "--outage on", 8s, "--outage off");
    me.all_see("--outage on");
    Request& lost = me.send(1 - me.rank, 8, 0, Flags::confirm);
    me.expect_failure(lost, 1 - me.rank, {"the path to it is down", "weft doctor"});
  });
}

TEST(Network, AUdQueuePairInTheErrorStateIsRecovered) {
  run({.lanes = network_lanes}, [](Process& me) {
    for (int round = 0; round < 3; ++round) {
      me.join();
      me.stream(1 - me.rank, 200, [&] { control("qp-error --qp-type ud"); });
    }
    await([] { return times_logged("was reset") != 0; });
    expect_one_notice({"datagram queue pair on soft0:1 failed", "weft doctor"});
  });
}

TEST(Network, AnRcQueuePairErrorFailsOnlyItsPeerAndBothSidesHear) {
  run({.lanes = {"rc", "ud,rc"}, .ranks = 3}, [](Process& me) {
    join_pair(me);
    if (me.rank != 1) me.warm_up(2 - me.rank);
    me.all_see(fmt::format("qp-error --qp-type rc --pid {}", me.seat(1).process.load()));
    if (me.rank == 1) return me.expect_failure(me.receive(0, 8), 0, {"soft0:1", "kernel log"});
    if (me.rank == 0) me.expect_failure(me.receive(1, 8), 1, {"its own error message"});
    me.stream(2 - me.rank, 30);
  });
}

/// Strikes rank 0 with `action`. It keeps its peers on the same node.
void expect_port_failure(Process& me, const std::string& action) {
  me.settings.peer_timeout = 2s;
  join_pair(me);
  Request* pending = me.rank < 2 ? &me.send(1 - me.rank, mebibyte) : nullptr;
  me.all_see(action);
  if (me.rank == 0) {
    // The event for the connection's queue pair may come first.
    me.expect_failure(*pending, 1, {"soft0:1", "kernel log"});
    me.expect_failure(me.send(3, 8), 3, {"port soft0:1 has failed", "kernel log", "weft doctor"});
  }
  if (me.rank == 1) me.expect_failure(*pending, 0, {"its own error message"});
  if (me.settings.lanes.shm && me.rank % 2 == 0) me.stream(2 - me.rank, 30);
}

TEST(Network, ACompletionQueueErrorFailsRemotePeersAndKeepsLocalOnes) {
  run({.lanes = network_lanes, .ranks = 4},
      [](Process& me) { expect_port_failure(me, "cq-error --node 0"); });
}

TEST(Network, DeviceRemovalFailsRemotePeersAndKeepsLocalOnes) {
  run({.lanes = network_lanes, .ranks = 4},
      [](Process& me) { expect_port_failure(me, "remove-device --node 0"); });
}

/// Sends raw datagrams to a process's own endpoint.
class Intruder {
 public:
  explicit Intruder(Process& me)
      : me_(me),
        target_(lane::decode(me.endpoint().address()).value()),
        port_(topo::choose_port(me.settings).value()),
        path_(verbs::AddressHandle::create(*port_.device, port_.path_to({target_.gid}, target_.lid))
                  .value()),
        sender_(verbs::DatagramPort::open(port_, {.qkey = qkey}).value()) {}

  std::uint64_t cookie() const { return target_.cookie; }

  void expect_drop(std::uint64_t Statistics::*count, ByteView header, ByteView body = {}) {
    const std::uint64_t before = me_.statistics().*count;
    ASSERT_EQ(sender_->send({path_.get(), verbs::QpNumber{target_.queue_pair}, qkey}, header, body),
              Status::ok);
    me_.poll_until([&] { return me_.statistics().*count == before + 1; });
  }

 private:
  static constexpr verbs::QKey qkey{0x57454654};

  Process& me_;
  lane::EndpointAddress target_;
  verbs::Port port_;
  verbs::AddressHandle path_;
  std::unique_ptr<verbs::DatagramPort> sender_;
};

void send_foreign_packets(Process& me) {
  Intruder intruder(me);
  const auto view = [](const auto& header) { return std::as_bytes(std::span(&header, 1)); };
  for (std::size_t size = 1; size < 1024; size += 1 + size / 4) {
    const Bytes noise = pattern(size, size);
    const ByteView garbage = std::as_bytes(std::span(noise));
    const bool is_whole = size >= sizeof(lane::DatagramHeader);
    intruder.expect_drop(is_whole ? &Statistics::dropped_stranger : &Statistics::dropped_malformed,
                         garbage);
    lane::DatagramHeader header{.cookie = intruder.cookie() + 1,
                                .sender = lane::decode(me.seat(1).address).value().endpoint};
    intruder.expect_drop(&Statistics::dropped_stranger, view(header), garbage.first(size / 2));
    header.cookie = intruder.cookie();
    header.flags = lane::DatagramHeader::has_address;
    intruder.expect_drop(&Statistics::dropped_malformed, view(header), garbage.first(size / 2));
    header.version = lane::protocol_version + 1;
    intruder.expect_drop(&Statistics::dropped_version, view(header), garbage.first(size / 2));
  }
}

TEST(Network, PacketsFromAnEarlierJobAnotherVersionOrGarbageAreDroppedAndCounted) {
  run({.lanes = network_lanes}, [](Process& me) {
    join_pair(me);
    if (me.rank == 0) send_foreign_packets(me);
    me.stream(1 - me.rank, 30);
    expect_one_notice({"packets of version 2", "speaks version 1", "install the same"});
  });
}

}  // namespace
}  // namespace weft::faults
