// Runs on a RoCE software fabric whose first port is down and whose GID table has holes.

#include <unistd.h>

#include <atomic>

#include "core/verbs/datagram_port.hpp"
#include "core/verbs/xrc_domain.hpp"
#include "tests/soft_control.hpp"
#include "tests/unit/cm/expectations.hpp"
#include "tests/waiting.hpp"

namespace weft::verbs {
namespace {

using namespace weft::testing;
using test::eventually;
constexpr QKey test_qkey{77};

class Verbs : public ::testing::Test {
 protected:
  /// Sends `text` until it arrives.
  bool delivers(DatagramPort& from, DatagramPort& to, std::string_view text) const {
    const auto arrives = [&] {
      from.send({loopback.get(), to.number(), test_qkey}, as_data(text.substr(0, 1)),
                as_data(text.substr(1)));
      const auto batch = to.receive();
      return !batch.empty() && as_text(batch.back().payload) == text &&
             batch.back().source_gid == port.gid && batch.back().source_qp == from.number();
    };
    return eventually(arrives, std::chrono::milliseconds(1));
  }

  Port port = value_of(Port::open("soft0", 2));
  Device& device = *port.device;
  AddressHandle loopback = value_of(AddressHandle::create(device, port.path_to(port.gid, 0)));
};

TEST_F(Verbs, ADeviceIsSharedAndAWrongNameListsTheRealOnes) {
  EXPECT_EQ(value_of(Device::open("soft0")), port.device);
  EXPECT_TRUE(fails(Device::open("mlx5_9"), Status::not_found, "this host has soft0"));
}

TEST_F(Verbs, PortsAreListedAndOnlyAnActiveOneOpens) {
  const auto ports = list_ports();
  ASSERT_EQ(ports.size(), 2U);
  EXPECT_FALSE(ports[0].active());
  EXPECT_TRUE(ports[1].active());
  EXPECT_TRUE(fails(Port::open("soft0", 1), Status::unreachable, "soft0:1 is not active"));
  EXPECT_TRUE(fails(Port::open("soft0", 3), Status::not_found, "ports are 1 to 2"));
}

TEST_F(Verbs, TheDefaultGidIsRoceV2OverIpv4AndASubnetSelectsOne) {
  ibv_gid_entry entry;
  ASSERT_EQ(ibv_query_gid_ex(device.context(), port.number, port.gid_index, &entry, 0), 0);
  EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
  EXPECT_TRUE(ipv4_address(port.gid));
  EXPECT_EQ(value_of(Port::open("soft0", 2, {.gid = "198.18.0.0/15"})).gid_index, port.gid_index);
  EXPECT_FALSE(ipv4_address(value_of(Port::open("soft0", 2, {.gid = "fe80::/10"})).gid));
  EXPECT_TRUE(fails(Port::open("soft0", 2, {.gid = "192.0.2.0/24"}), Status::not_found,
                    to_string(port.gid)));
  EXPECT_TRUE(
      fails(Port::open("soft0", 2, {.gid = "192.0.2.0/33"}), Status::invalid_argument, "subnet"));
  EXPECT_TRUE(
      fails(Port::open("soft0", 2, {.pkey = 0x123}), Status::not_found, "pkeys are: 0xffff"));
}

TEST_F(Verbs, ARefusedRegistrationNamesTheLimitAndTheNeed) {
  const Mapping memory = value_of(Mapping::anonymous(16 << 20));
  const auto region = MemoryRegion::create(device, memory.data(), memory.size());
  EXPECT_TRUE(fails(region, Status::no_resources, "`ulimit -l` is 8192 KiB"));
  EXPECT_TRUE(fails(region, Status::no_resources, "at least 16384 KiB"));
}

TEST_F(Verbs, TheInlineLimitIsLoweredUntilTheDeviceAgrees) {
  const auto queue = value_of(CompletionQueue::create(device, 4));
  const auto qp = value_of(QueuePair::create(device, {.send_completions = queue.get(),
                                                      .receive_completions = queue.get(),
                                                      .send_depth = 1,
                                                      .inline_size = 1000}));
  EXPECT_GT(qp.inline_limit(), 100U);
  EXPECT_LT(qp.inline_limit(), 1000U);
}

TEST_F(Verbs, AnOpenedXrcTargetOutlivesItsCreatorsHandle) {
  const auto domain = value_of(XrcDomain::create_private(device));
  auto created = value_of(
      QueuePair::create(device, {.type = QpType::xrc_receive, .xrc_domain = domain.get()}));
  const QpNumber number = created.number();
  auto opened = value_of(QueuePair::open(device, domain.get(), number));
  created = {};
  EXPECT_TRUE(QueuePair::open(device, domain.get(), number));
  opened = {};
  EXPECT_FALSE(QueuePair::open(device, domain.get(), number));
}

TEST_F(Verbs, TheJobsXrcDomainIsSharedAndOutlivesItsFirstUser) {
  std::optional first = value_of(XrcDomain::open_for_job(device));
  const auto second = value_of(XrcDomain::open_for_job(device));
  EXPECT_EQ(first->job_id(), second.job_id());
  EXPECT_NE(value_of(XrcDomain::create_private(device)).job_id(), second.job_id());
  first.reset();
  EXPECT_EQ(value_of(XrcDomain::open_for_job(device)).job_id(), second.job_id());
}

std::string path_of(const JobAnchor& anchor) {
  char path[256] = {};
  EXPECT_GT(::readlink(fmt::format("/proc/self/fd/{}", anchor.descriptor()).c_str(), path,
                       sizeof path - 1),
            0);
  return path;
}

TEST(JobAnchors, ARankUsesItsLaunchersProcEntryAndALoneProcessAFileThatItRemoves) {
  const std::string file = path_of(value_of(JobAnchor::open()));
  EXPECT_TRUE(file.starts_with("/tmp/weft-xrc-")) << file;
  EXPECT_NE(::access(file.c_str(), F_OK), 0);
  ::setenv("PMI_RANK", "3", 1);
  EXPECT_EQ(path_of(value_of(JobAnchor::open())), fmt::format("/proc/{}/environ", ::getppid()));
  ::unsetenv("PMI_RANK");
}

TEST_F(Verbs, ADatagramPortRefusesWhatIsTooLongAndRecoversFromTheErrorState) {
  std::atomic<std::uint32_t> failed_qp = 0;
  const auto subscription = value_of(device.subscribe([&](const AsyncEvent& event) {
    if (event.type == IBV_EVENT_QP_FATAL) failed_qp = raw(event.qp_number);
  }));
  const auto self = value_of(DatagramPort::open(port, {.qkey = test_qkey, .datagram_size = 8}));
  EXPECT_EQ(self->send({loopback.get(), self->number(), test_qkey}, as_data("nine long")),
            Status::too_large);
  EXPECT_TRUE(delivers(*self, *self, "before"));
  test::soft_control("qp-error --qp-type ud");
  EXPECT_TRUE(eventually([&] { return failed_qp == raw(self->number()); }));
  EXPECT_TRUE(delivers(*self, *self, "after"));
  EXPECT_EQ(self->recoveries(), 1U);
}

}  // namespace
}  // namespace weft::verbs
