// Peers that die, stop, stay away or leave.
#include <dirent.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "core/lane/datagram_format.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

/// Emulated guests stall for seconds.
const auto short_timeout = on_host_device() ? 15s : 2s;

/// Rank 0 ends up on the best lane to each of the others.
void join_star(Process& me, std::chrono::seconds timeout = short_timeout) {
  me.settings.peer_timeout = timeout;
  me.join();
  for (PeerId other = 1; other < me.size; ++other) {
    if (me.rank == 0) me.warm_up(other);
    if (me.rank == other) me.warm_up(0);
  }
  me.barrier();
}

void expect_rank_0_serves(Process& me, PeerId other) {
  me.barrier();
  if (me.rank == 0) me.stream(other, 30);
  if (me.rank == other) me.stream(0, 30);
}

/// A process that stops inside the software HCA holds up the others, so it must be idle first.
void stop_when_idle(Process& me, PeerId victim) {
  me.poll_for(100ms);
  me.stop(victim);
}

// As when a peer has closed first, and its own goodbye was lost.
TEST(Peers, APeerThatHasEndedIsNoFailureIfItMissesOnlyAGoodbye) {
  run({.lanes = {"ud"}, .ranks = 3}, [](Process& me) {
    me.settings.peer_timeout = 4s;
    me.join();
    if (me.rank == 2) await([] { return false; });
    if (me.rank != 1) return;
    me.succeed(me.send(2, 8, 0, Flags::confirm));
    me.kill(2);
    me.close();
    EXPECT_EQ(times_logged("lost"), 0U);
  });
}

TEST(Peers, AKilledPeerFailsPendingOperationsAndTheOthersAreStillServed) {
  run({.ranks = 3}, [](Process& me) {
    Bytes window(mebibyte);
    me.regions.expose({window.data(), window.size(), true, true, 0, 1}).value();
    join_star(me);
    if (me.rank == 0) {
      std::vector<Request*> pending = {&me.send(1, mebibyte), &me.receive(1, 8)};
      me.poll_for(20ms);
      me.kill(1);
      pending.insert(pending.end(), {&me.send(1, 8, 0, Flags::confirm),
                                     &me.read(1, {0, mebibyte, 1}), &me.write(1, {0, 64, 1}, 0)});
      for (Request* request : pending) me.expect_failure(*request, 1, {"its own error message"});
      me.expect_failure(me.send(1, 8), 1, {});
      EXPECT_NE(me.endpoint().inject(1, "", 0, 0, 0), Status::ok);
      EXPECT_EQ(times_logged("lost peer 1"), 1U);
      EXPECT_EQ(me.statistics().peers_failed, 1U);
    }
    expect_rank_0_serves(me, 2);
  });
}

TEST(Peers, AKilledIdlePeerFailsAReceiveThatNamesItButNotAWildcard) {
  run({.ranks = 3}, [](Process& me) {
    join_star(me);
    Request* wildcard = nullptr;
    if (me.rank == 0) {
      me.kill(1);
      wildcard = &me.receive(any_peer, 8);
      me.expect_failure(me.receive(1, 8), 1, {"its own error message"});
    }
    me.barrier();
    if (me.rank == 2) me.succeed(me.send(0, 8));
    if (me.rank != 0) return;
    EXPECT_EQ(me.succeed(*wildcard).peer, 2U);
  });
}

TEST(Peers, APeerKilledBeforeFirstContactIsNamed) {
  run({.ranks = 3}, [](Process& me) {
    me.settings.peer_timeout = short_timeout;
    me.join();
    if (me.rank != 0) return;
    me.kill(1);
    me.kill(2);
    Request& first = me.send(1, 8, 0, Flags::confirm);
    me.expect_failure(me.receive(2, 8), 2, {});
    me.expect_failure(first, 1, {});
  });
}

TEST(Peers, AKilledSendersRendezvousFailsButItsWholeMessagesAreDelivered) {
  run({}, [](Process& me) {
    join_star(me);
    if (me.rank == 1) {
      me.send(0, mebibyte);
      me.succeed(me.send(0, 100, 5, Flags::confirm));
    }
    me.barrier();
    if (me.rank != 0) return;
    me.kill(1);
    me.expect_failure(me.receive(1, mebibyte), 1, {"its own error message"});
    EXPECT_EQ(me.succeed(me.receive(1, 100)).data, 5U);
  });
}

TEST(Peers, AKilledXrcReceiverSparesItsNeighboursAndOneOfThemTellsOfIt) {
  run({.lanes = {"xrc"}, .ranks = 4}, [](Process& me) {
    join_star(me, 300s);
    me.all_see("--outage on");
    if (me.rank == 0) {
      Request& lost = me.send(1, 8, 0, Flags::confirm);
      Request& behind = me.send(2, 8, 0, Flags::confirm);
      me.kill(1);
      soft_control("--outage off");
      me.succeed(behind);
      me.expect_failure(lost, 1, {"its process has ended"});
    }
    if (me.rank == 2) me.succeed(me.receive(0, 8));
    expect_rank_0_serves(me, 2);
    expect_rank_0_serves(me, 3);
  });
}

TEST(Peers, AKilledPeerOfTheSameNodeIsFoundOutLongBeforeTheTimeout) {
  run({.lanes = {"ud", "rc"}}, [](Process& me) {
    me.settings.node_id = "one";
    join_star(me, 300s);
    if (me.rank != 0) return;
    me.kill(1);
    me.expect_failure(me.receive(1, 8), 1, {"its process has ended"});
  });
}

TEST(Peers, APeerThatHasLeftAndBeenRemovedIsFreedOnceItsMessagesAreTaken) {
  run({.ranks = 1}, [](Process& me) {
    me.join();
    const auto serve = [&](int clients) {
      for (int i = 0; i < clients; ++i) {
        Talker client;
        client.settings = me.settings;
        EXPECT_TRUE(client.open());
        client.addresses().insert(me.endpoint().address()).value();
        const PeerId id = me.addresses().insert(client.endpoint().address()).value();
        Request& large = me.receive(id, 40'000);
        client.succeed(client.send(0, 40'000));
        client.succeed(client.send(0, 8, i, Flags::confirm));
        me.succeed(large);
        client.close();
        EXPECT_TRUE(me.addresses().remove(id));
      }
      for (int i = 0; i < clients; ++i) EXPECT_EQ(me.succeed(me.receive(any_peer, 8)).data, i);
      me.poll_until([&] { return me.statistics().peers.empty(); });
    };
    constexpr int clients = 30;
    // Pools and tables grow in some rounds, as timing has it. A leak would show in every one.
    bool is_flat = false;
    for (int round = 0; round < 10 && !is_flat; ++round) {
      const std::size_t before = heap_in_use();
      serve(clients);
      is_flat = heap_in_use() < before + 300 * clients;
    }
    EXPECT_TRUE(is_flat);
  });
}

TEST(Peers, ALivePeerThatMakesNoCallIsNotTakenForDead) {
  run({}, [](Process& me) {
    join_star(me);
    if (me.rank == 1) std::this_thread::sleep_for(short_timeout * 2);
    me.exchange(1 - me.rank, mebibyte);
    EXPECT_EQ(job_log(), "");
  });
}

TEST(Peers, APeerThatIsStoppedForAWhileLosesNothing) {
  run({}, [](Process& me) {
    me.join();
    me.warm_up(1 - me.rank);
    if (me.rank == 0) stop_when_idle(me, 1);
    me.stream(1 - me.rank, 1000, [&] {
      if (me.rank != 0) return;
      me.poll_for(500ms);
      me.resume(1);
    });
  });
}

TEST(Peers, AJobThatIsSuspendedAsAWholeGoesOn) {
  run({.ranks = 3}, [](Process& me) {
    me.settings.peer_timeout = short_timeout;
    me.join();
    if (me.rank != 0) me.warm_up(3 - me.rank);
    Request* awaited = me.rank != 0 ? &me.receive(3 - me.rank, 8) : nullptr;
    me.barrier();
    if (me.rank == 0) {
      for (const PeerId rank : {1, 2}) me.stop(rank);
      std::this_thread::sleep_for(short_timeout + 500ms);
      for (const PeerId rank : {1, 2}) me.resume(rank);
    }
    me.barrier();
    if (me.rank == 0) return;
    me.poll_for(300ms);
    me.succeed(me.send(3 - me.rank, 8));
    me.succeed(*awaited);
  });
}

// Once its send has failed, the sender may reuse the buffer that the stopped peer was asked to
// read. The datagram that would warn the peer is lost, and rank 2 keeps a shared XRC QP alive.
TEST(Peers, APeerStoppedPastTheTimeoutIsGivenUpAndGetsNoWrongDataWhenItWakes) {
  run({.ranks = 3}, [](Process& me) {
    join_star(me);
    Bytes buffer = pattern(mebibyte, 1);
    Request* large = me.rank == 0 ? &me.send_from(1, buffer, 1) : nullptr;
    if (me.rank == 0) me.succeed(me.send(1, 0, 0, Flags::tagged | Flags::confirm));
    me.barrier();
    if (me.rank == 0) {
      me.poll_until([&] { return me.seat(1).stopped.load(); });
      soft_control("--loss 1");
      me.expect_failure(*large, 1, {"is stopped", "FI_WEFT_PEER_TIMEOUT"});
      fill_pattern(buffer, 2);
      me.resume(1);
      me.poll_for(200ms);
      soft_control("--loss 0");
    } else if (me.rank == 1) {
      me.poll_for(100ms);
      ::raise(SIGSTOP);
      me.expect_failure(me.receive(0, mebibyte), 0, {"its own error message"});
    }
    me.barrier();
  });
}

TEST(Peers, AReceiverThatExitsWithoutClosingDoesNotKeepTheSenderFromClosing) {
  run({}, [](Process& me) {
    join_star(me);
    if (me.rank == 1) {
      me.succeed(me.receive(0, 8));
      ::_exit(0);
    }
    me.succeed(me.send(1, 8));
    await([&] { return me.seat(1).gone.load(); });
    for (int i = 0; i < 2000; ++i) me.send(1, 200);
    me.close();
    expect_mentions(job_log(), {"lost peer 1", "its own error message"});
  });
}

TEST(Peers, APeerThatHasClosedIsReportedWithoutWaitingForTheTimeout) {
  run({}, [](Process& me) {
    me.join();
    me.warm_up(1 - me.rank);
    if (me.rank == 1) return me.close();
    me.expect_failure(me.receive(1, 8), 1, {"it has closed its endpoint"});
  });
}

TEST(Peers, SendThenCloseAtOnceDeliversWhicheverPacketIsLost) {
  run({}, [](Process& me) {
    using enum lane::DatagramKind;
    int lost = 0;
    for (const auto& [kind, ordinals] : {std::pair{frame, "1"},
                                         {frame, "1,2"},
                                         {signal, "1"},
                                         {acknowledgement, "1"},
                                         {acknowledgement, "1,2"},
                                         {reset, "1"}}) {
      ++lost;
      me.join();
      me.all_see(fmt::format("--drop-with-byte {}={} --drop-unicast {}",
                             offsetof(lane::DatagramHeader, kind), static_cast<int>(kind),
                             ordinals));
      if (me.rank == 0) {
        me.succeed(me.send(1, 100, lost));
        me.close();
      }
      me.barrier();
      if (me.rank == 0) continue;
      EXPECT_EQ(me.succeed(me.receive(0, 100)).data, static_cast<std::uint64_t>(lost));
    }
    EXPECT_EQ(job_log(), "");
  });
}

TEST(Peers, TheRankThatCreatedASharedXrcQpMayExitFirst) {
  run({.lanes = {"xrc", "ud,xrc"}, .ranks = 4}, [](Process& me) {
    join_star(me);
    if (me.rank == 0) {
      EXPECT_EQ(me.statistics().connections_peak, 1U);
    }
    me.barrier();
    if (me.rank == 1) {
      me.close();
      std::exit(0);
    }
    expect_rank_0_serves(me, 2);
    me.barrier();
    if (me.rank == 0) me.kill(2);
    expect_rank_0_serves(me, 3);
    EXPECT_EQ(job_log(), "");
  });
}

std::string names_with(const char* folder, const std::string& part) {
  std::string names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder), ::closedir);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (std::string_view(entry->d_name).find(part) != std::string::npos) names += entry->d_name;
  }
  return names;
}

bool has_socket(const Address& address) {
  std::ifstream file("/proc/net/unix");
  const std::string sockets(std::istreambuf_iterator<char>(file), {});
  const std::string description = describe(address);
  return sockets.find(description.substr(description.rfind(' ') + 1)) != std::string::npos;
}

TEST(Peers, KillingAllRanksLeavesNothingBehind) {
  std::string folder = testing::TempDir() + "weft-faults-XXXXXX";
  ASSERT_NE(::mkdtemp(folder.data()), nullptr);
  run({.lanes = {"shm", "shm,ud,xrc", default_lanes}, .ranks = 4}, [&](Process& me) {
    for (const char* name : {"TMPDIR", "XDG_RUNTIME_DIR"}) ::setenv(name, folder.c_str(), 1);
    me.join();
    for (const PeerId step : {1, 2, 3}) me.warm_up(me.rank ^ step);
    me.barrier();
    if (me.rank != 0) return;
    for (PeerId victim = 1; victim < me.size; ++victim) {
      EXPECT_TRUE(has_socket(me.seat(victim).address));
      me.kill(victim);
      EXPECT_FALSE(has_socket(me.seat(victim).address));
    }
    EXPECT_EQ(names_with("/dev/shm", "weft"), "");
    if (!testing::Test::HasFailure()) me.kill(0);
  });
  EXPECT_EQ(::rmdir(folder.c_str()), 0) << names_with(folder.c_str(), "");
}

}  // namespace
}  // namespace weft::faults
