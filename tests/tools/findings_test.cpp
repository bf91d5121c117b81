#include <gtest/gtest.h>

#include <algorithm>

#include "tools/weft/status/screen.hpp"

namespace weft::tool::status {
namespace {

Message on_world(Rank peer, std::optional<int> tag = 1) { return {peer, tag, "MPI_COMM_WORLD"}; }

Process receiving(std::vector<Message> receives) {
  return {
      .node = "n", .state = Process::State::in_mpi, .seconds = 5, .receives = std::move(receives)};
}

Process in_barrier(std::uint64_t calls, bool is_in = true) {
  Process process = receiving({});
  process.state = is_in ? Process::State::in_mpi : Process::State::computing;
  process.communicators["w"] = {"MPI_COMM_WORLD", calls, is_in ? "MPI_Barrier" : ""};
  return process;
}

const Process computing{.node = "n", .seconds = 9};
const Process finalizing{.node = "n", .state = Process::State::finalizing};

std::vector<std::string> messages_on(const std::vector<Process>& processes) {
  Snapshot snapshot;
  for (const Process& process : processes)
    snapshot.processes.emplace(snapshot.processes.size(), process);
  std::vector<std::string> messages;
  for (const Finding& finding : findings_in(snapshot)) messages.push_back(finding.message);
  return messages;
}

using Messages = std::vector<std::string>;

TEST(Findings, ADeadlockNamesTheCycleAndNotThoseBehindIt) {
  EXPECT_EQ(
      messages_on({receiving({on_world(1)}), receiving({on_world(2)}), receiving({on_world(1)})}),
      Messages{"Deadlock: rank 1 waits for rank 2, rank 2 waits for rank 1."});
  EXPECT_EQ(messages_on({receiving({on_world(any_rank)}), receiving({on_world(any_rank)})}),
            Messages{"Deadlock: rank 0 waits for any rank, rank 1 waits for any rank."});
  EXPECT_EQ(messages_on({receiving({on_world(1)}), finalizing}),
            Messages{"Deadlock: rank 0 waits for rank 1, which is already in MPI_Finalize."});
}

TEST(Findings, ACycleIsNoDeadlockWhileOneOfItsRanksMayHearFromOneThatComputes) {
  EXPECT_EQ(
      messages_on({receiving({on_world(1), on_world(2)}), receiving({on_world(0)}), computing}),
      Messages{"Ranks 0-1 wait for rank 2 on n, which has been computing for 9.0 s."});
  EXPECT_EQ(messages_on({receiving({on_world(any_rank)}), receiving({on_world(0)}), computing}),
            Messages{});
}

TEST(Findings, AShortWaitOrASendUnderWayIsNothing) {
  Process brief = receiving({on_world(1)});
  brief.seconds = 0.5;
  EXPECT_EQ(messages_on({brief, receiving({})}), Messages{});
  std::vector<Process> senders(2, receiving({}));
  for (const Rank rank : {0, 1}) senders[rank].sends = {on_world(1 - rank)};
  EXPECT_EQ(messages_on(senders), Messages{});
  for (const Rank rank : {0, 1}) senders[rank].unexpected = {on_world(1 - rank)};
  EXPECT_EQ(messages_on(senders),
            Messages{"Deadlock: rank 0 waits for rank 1, rank 1 waits for rank 0."});
}

TEST(Findings, AMismatchDiffersInOneThingOnly) {
  Process waiter = receiving({on_world(any_rank, 7)});
  waiter.unexpected = {{1, 8, "rows", 5}};
  EXPECT_EQ(messages_on({waiter, computing}), Messages{});
  waiter.unexpected[0].tag = 7;
  EXPECT_EQ(
      messages_on({waiter, computing}),
      Messages{"Rank 0 waits for a message from any rank with tag 7 on MPI_COMM_WORLD, but has one "
               "from rank 1 with tag 7 on rows. Only the communicator differs."});
}

TEST(Findings, ACollectiveLacksEveryMemberThatHasMadeFewerCallsAndNoOther) {
  EXPECT_EQ(
      messages_on(
          {in_barrier(9), in_barrier(8, false), in_barrier(9), in_barrier(2, false), computing}),
      Messages{
          "Ranks 1, 3 have not reached MPI_Barrier on MPI_COMM_WORLD, where ranks 0, 2 wait."});
}

TEST(Screen, HoldsFourThousandRanksWhateverTheyDo) {
  Snapshot ring;
  Snapshot scattered;
  for (Rank rank = 0; rank < 4096; ++rank) {
    ring.processes[rank] = receiving({on_world((rank + 1) % 4096)});
    scattered.processes[rank] = receiving({on_world(rank * rank % 4096, rank % 97)});
  }
  EXPECT_EQ(screen_of(ring, {}),
            "Nothing is found to be wrong.\n\nranks 0-4095 on n: waiting in MPI for 5.0 s\n"
            "    receive from own rank +1 with tag 1 on MPI_COMM_WORLD\n    lanes none; ports "
            "none; 0 retransmissions\n");
  for (const Snapshot* snapshot : {&ring, &scattered}) {
    const std::string screen = screen_of(*snapshot, findings_in(*snapshot));
    EXPECT_TRUE(screen.starts_with("Deadlock: ")) << screen;
    EXPECT_LE(std::ranges::count(screen, '\n'), 24) << screen;
    EXPECT_LE(screen.size(), 24U * 80) << screen;
  }
}

}  // namespace
}  // namespace weft::tool::status
