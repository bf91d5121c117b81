#include <poll.h>

#include <array>
#include <atomic>
#include <chrono>
#include <thread>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

void expect_one(const Party& party, std::uintptr_t number = 0) {
  must(fi_recv(party.endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, context(number)));
}

void send_one(const Party& from) {
  from.post([&] { return fi_inject(from.endpoint, nullptr, 0, 0); });
}

/// Runs `action` on another thread, once this one has had time to fall asleep.
std::jthread soon(const std::function<void()>& action) {
  return std::jthread([action] {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    action();
  });
}

std::chrono::nanoseconds processor_time() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

TEST(Waiting, AWaitWithNothingToDoSleepsUntilItsTimeIsUp) {
  const Pair pair({.counted = FI_RECV});
  expect_one(pair.b);
  send_one(pair.a);
  pair.b.next();
  fi_cq_tagged_entry entry{};
  const auto before = processor_time();
  EXPECT_EQ(fi_cq_sread(pair.b.queue, &entry, 1, nullptr, 200), -FI_EAGAIN);
  EXPECT_EQ(fi_cntr_wait(pair.b.counter, 2, 200), -FI_ETIMEDOUT);
  // Load can only lower this; polling for the whole time would use eight times the limit.
  EXPECT_LT(processor_time() - before, std::chrono::milliseconds(50));
}

TEST(Waiting, AMessageOrASignalEndsABlockingRead) {
  const Pair pair;
  fi_cq_tagged_entry entry{};
  for (std::uintptr_t round = 1; round != 4; ++round) {
    expect_one(pair.b, round);
    const std::jthread sender = soon([&] { send_one(pair.a); });
    EXPECT_EQ(fi_cq_sread(pair.b.queue, &entry, 1, nullptr, -1), 1);
    EXPECT_EQ(entry.op_context, context(round));
  }
  const std::jthread signaller = soon([&] { must(fi_cq_signal(pair.b.queue)); });
  EXPECT_EQ(fi_cq_sread(pair.b.queue, &entry, 1, nullptr, -1), -FI_EAGAIN);
}

TEST(Waiting, TheDescriptorIsReadableWhenThereIsSomethingToRead) {
  const Pair pair({.separate_queues = true});
  const Party& b = pair.b;
  pollfd watched{.events = POLLIN};
  must(fi_control(&b.queue->fid, FI_GETWAIT, &watched.fd));
  fid* receives = &b.queue->fid;
  fid* transmits = &b.transmit_queue->fid;
  expect_one(b);
  must(fi_trywait(b.fabric, &receives, 1));
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  send_one(pair.a);
  EXPECT_EQ(poll(&watched, 1, patience_ms), 1);
  // Arming the endpoint's other queue must not take the wake-up away.
  must(fi_trywait(b.fabric, &transmits, 1));
  EXPECT_EQ(poll(&watched, 1, 0), 1);
  EXPECT_EQ(fi_trywait(b.fabric, &receives, 1), -FI_EAGAIN);
  b.next();
  must(fi_trywait(b.fabric, &receives, 1));
  EXPECT_EQ(poll(&watched, 1, 0), 0);
}

TEST(Waiting, AWaitSetWakesForAnyOfItsMembers) {
  const Pair pair({.wait_set = true});
  const Party& b = pair.b;
  const fi_eq_entry event{.data = 3};
  expect_one(b);
  EXPECT_EQ(fi_wait(b.wait_set, 1), -FI_ETIMEDOUT);
  const std::jthread sender = soon([&] { send_one(pair.a); });
  must(fi_wait(b.wait_set, -1));
  EXPECT_FALSE(b.has_no_entry());
  const std::jthread writer =
      soon([&] { fi_eq_write(b.events, FI_NOTIFY, &event, sizeof event, 0); });
  must(fi_wait(b.wait_set, -1));
  EXPECT_EQ(b.next_event(FI_NOTIFY).data, 3);
}

TEST(Waiting, APollSetNamesTheMembersThatHaveNews) {
  Pair pair({.counted = FI_RECV, .separate_queues = true});
  Party& b = pair.b;
  fi_poll_attr attributes{};
  fid_poll* set = nullptr;
  must(fi_poll_open(b.domain, &attributes, &set));
  for (fid* member : {&b.transmit_queue->fid, &b.queue->fid, &b.counter->fid}) {
    must(fi_poll_add(set, member, 0));
  }
  std::array<void*, 3> found{};
  EXPECT_EQ(fi_poll(b.own(set), found.data(), 3), 0);
  expect_one(b);
  send_one(pair.a);
  must(fi_cntr_wait(b.counter, 1, patience_ms));
  EXPECT_EQ(fi_poll(set, found.data(), 3), 2);
  EXPECT_EQ(found, (std::array<void*, 3>{&b.queue, &b.counter}));
  must(fi_poll_del(set, &b.queue->fid, 0));
  EXPECT_EQ(fi_poll(set, found.data(), 3), 0);
}

TEST(Waiting, ACounterWithoutAWaitObjectCanStillBeWaitedFor) {
  Party party({.threading = FI_THREAD_SAFE});
  fi_cntr_attr attributes{.wait_obj = FI_WAIT_NONE};
  fid_cntr* counter = nullptr;
  must(fi_cntr_open(party.domain, &attributes, &counter, nullptr));
  EXPECT_EQ(fi_cntr_wait(party.own(counter), 1, 1), -FI_ETIMEDOUT);
  const std::jthread adder = soon([&] { must(fi_cntr_add(counter, 1)); });
  EXPECT_EQ(fi_cntr_wait(counter, 1, patience_ms), 0);
}

TEST(Waiting, EachThreadOnACounterWakesAtItsOwnThreshold) {
  const Party party({.threading = FI_THREAD_SAFE});
  std::atomic<std::uint64_t> woken{0};
  std::vector<std::jthread> waiters;
  for (std::uint64_t threshold = 1; threshold != 4; ++threshold) {
    waiters.emplace_back([&, threshold] {
      EXPECT_EQ(fi_cntr_wait(party.counter, threshold, -1), 0);
      ++woken;
    });
  }
  for (std::uint64_t value = 1; value != 4; ++value) {
    soon([&] { must(fi_cntr_add(party.counter, 1)); });
    until([&] { return woken >= value; });
    EXPECT_EQ(woken, value);
  }
}

TEST(Waiting, ThreadsThatSleepOnOneEndpointMissNothing) {
  constexpr std::uint64_t rounds = 300;
  const Pair pair({.threading = FI_THREAD_SAFE, .counted = FI_RECV, .separate_queues = true});
  const auto read_one = [](fid_cq* queue) {
    fi_cq_tagged_entry entry{};
    ASSERT_EQ(fi_cq_sread(queue, &entry, 1, nullptr, -1), 1);
  };
  std::vector<std::jthread> threads;
  const auto repeat = [&](const std::function<void(std::uint64_t)>& step) {
    threads.emplace_back([step] {
      for (std::uint64_t round = 1; round <= rounds; ++round) step(round);
    });
  };
  const fi_msg empty{.addr = 0};
  for (const Party* party : {&pair.a, &pair.b}) {
    repeat([=, &empty](std::uint64_t) {
      party->post([&] { return fi_sendmsg(party->endpoint, &empty, FI_DELIVERY_COMPLETE); });
      read_one(party->transmit_queue);
    });
    repeat([=](std::uint64_t) {
      expect_one(*party);
      read_one(party->queue);
    });
    repeat([=](std::uint64_t round) { EXPECT_EQ(fi_cntr_wait(party->counter, round, -1), 0); });
  }
}

}  // namespace
}  // namespace weft::ofi_test
