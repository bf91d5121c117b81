// What a job's processes can do to each other and to the fabric.
#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "core/base/text.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {

Process::Process(Board& board, PeerId own_rank, PeerId job_size, std::string own_lanes)
    : rank(own_rank), size(job_size), lanes(std::move(own_lanes)), board_(board) {
  test::choose_lanes(settings, lanes);
  settings.node_id = fmt::format("node{}", node_of(rank));
  ::setenv("WEFT_SOFT_NODE", std::to_string(node_of(rank)).c_str(), 1);
}

int Process::node_of(PeerId other) const {
  if (lanes == "shm") return 0;
  return static_cast<int>(lanes.starts_with("shm") ? other % 2 : std::min<PeerId>(other, 1));
}

void Process::join() {
  barrier();
  if (const Result<> opened = open(); !opened) throw std::runtime_error(opened.error().message);
  seat(rank).address = endpoint().address();
  barrier();
  for (PeerId other = 0; other < size; ++other) {
    EXPECT_EQ(addresses().insert(seat(other).address).value(), other);
  }
  barrier();
}

void Process::join_pair() {
  join();
  if (rank < 2) warm_up(1 - rank);
  barrier();
}

void Process::barrier() {
  const std::uint32_t reached = ++seat(rank).barriers;
  for (PeerId other = 0; other < size; ++other) {
    poll_until([&] { return seat(other).barriers >= reached || seat(other).gone; });
  }
}

void Process::all_see(const std::string& arguments) {
  barrier();
  if (rank == 0) soft_control(arguments);
  barrier();
}

void Process::kill(PeerId victim) {
  seat(victim).doomed = true;
  ::kill(seat(victim).process, SIGKILL);
  await([&] { return seat(victim).gone.load(); });
}

void Process::stop(PeerId victim) {
  ::kill(seat(victim).process, SIGSTOP);
  await([&] { return seat(victim).stopped.load(); });
}

void Process::resume(PeerId victim) {
  ::kill(seat(victim).process, SIGCONT);
  await([&] { return !seat(victim).stopped || seat(victim).gone; });
}

void Process::expect_failure(Request& request, PeerId peer,
                             std::initializer_list<std::string_view> texts) {
  const Completion outcome = finish(request);
  EXPECT_NE(outcome.status, Status::ok);
  EXPECT_EQ(outcome.peer, peer);
  const std::string failure = endpoint().failure(peer);
  expect_mentions(failure, {fmt::format("peer {} (process {} ", peer, seat(peer).process.load())});
  expect_mentions(failure, texts);
  expect_mentions(job_log(), {failure});
}

void flood_rank_0(Process& me, std::size_t count, std::size_t size) {
  if (me.rank != 0) {
    for (std::size_t i = 0; i < count; ++i) me.succeed(me.send(0, size, i));
  } else {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::vector<std::uint64_t> expected(me.size);
    for (std::size_t i = 0; i < count * (me.size - 1); ++i) {
      const Completion arrival = me.succeed(me.receive(any_peer, size));
      EXPECT_EQ(arrival.data, expected.at(arrival.peer)++);
    }
  }
  me.barrier();
}

std::size_t heap_in_use() {
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

std::size_t times_logged(std::string_view text) {
  const std::string log = job_log();
  std::size_t count = 0;
  for (auto at = log.find(text); at != std::string::npos; at = log.find(text, at + 1)) ++count;
  return count;
}

void expect_mentions(const std::string& text, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    EXPECT_NE(text.find(part), std::string::npos) << '"' << part << "\" is not in: " << text;
  }
}

void expect_one_notice(std::initializer_list<std::string_view> parts) {
  const std::string_view first = *parts.begin();
  ASSERT_EQ(times_logged(first), 1U) << first;
  const std::string log = job_log();
  for (const std::string_view line : text::split(log, "\n")) {
    if (line.find(first) != std::string::npos) expect_mentions(std::string(line), parts);
  }
}

}  // namespace weft::faults
