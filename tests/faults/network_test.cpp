// A fabric that loses packets, and packets from strangers.
#include <fmt/core.h>

#include "core/lane/address.hpp"
#include "core/lane/datagram_format.hpp"
#include "core/topo/choice.hpp"
#include "core/verbs/datagram_port.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

/// Rank 0 causes a fault in the middle of a stream, and ends it after `time`.
void stream_through(Process& me, const char* begin, std::chrono::milliseconds time,
                    const char* end) {
  me.stream(1 - me.rank, 200, [&] {
    if (me.rank == 0) soft_control(begin);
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
    me.join_pair();
    stream_through(me, "--outage on", 3s, "--outage off");
    if (me.lanes != default_lanes) {
      EXPECT_EQ(job_log(), "");
    }
  });
}

TEST(Network, APeerWhoseRoceConnectionStallsRestsOnUd) {
  run({.lanes = {"ud,rc"}, .fabric = "--link roce"}, [](Process& me) {
    me.join_pair();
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
    me.join_pair();
    stream_through(me, "port-down --node 1", 1s, "port-up --node 1");
    expect_one_notice({"port soft0:1 is down", "cable"});
  });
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
    header.flags = lane::DatagramHeader::has_introduction;
    intruder.expect_drop(&Statistics::dropped_malformed, view(header), garbage.first(size / 2));
    header.version = lane::protocol_version + 1;
    intruder.expect_drop(&Statistics::dropped_version, view(header), garbage.first(size / 2));
  }
}

TEST(Network, PacketsFromAnEarlierJobAnotherVersionOrGarbageAreDroppedAndCounted) {
  run({.lanes = network_lanes}, [](Process& me) {
    me.join_pair();
    if (me.rank == 0) send_foreign_packets(me);
    me.stream(1 - me.rank, 30);
    expect_one_notice({fmt::format("packets of version {}", lane::protocol_version + 1),
                       fmt::format("speaks version {}", lane::protocol_version),
                       "install the same"});
  });
}

}  // namespace
}  // namespace weft::faults
