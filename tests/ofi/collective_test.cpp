#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <barrier>
#include <cstdlib>
#include <deque>
#include <thread>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

constexpr PartyOptions collective_party{.capabilities = FI_TAGGED | FI_COLLECTIVE};

fid_av_set* open_set(Party& party, fi_av_set_attr attributes) {
  fid_av_set* set = nullptr;
  must(fi_av_set(party.vector, &attributes, &set, nullptr));
  return party.own(set);
}

fi_addr_t join_set(Party& party, const fid_av_set* set) {
  fid_mc* group = nullptr;
  must(fi_join_collective(party.endpoint, FI_ADDR_NOTAVAIL, set, 0, &group, context(6)));
  EXPECT_EQ(party.next_event(FI_JOIN_COMPLETE).context, context(6));
  return fi_mc_addr(party.own(group));
}

void check_broadcast(const Party& party, fi_addr_t self, fi_addr_t group, fi_addr_t root,
                     std::size_t size) {
  const std::string expected = pattern(size, root);
  std::string buffer = self == root ? expected : std::string(size, '\0');
  party.post([&] {
    return fi_broadcast(party.endpoint, buffer.data(), size / 4, nullptr, group, root, FI_UINT32, 0,
                        &buffer);
  });
  fi_cq_tagged_entry entry{};
  ASSERT_EQ(fi_cq_sread(party.queue, &entry, 1, nullptr, patience_ms), 1);
  EXPECT_EQ(entry.op_context, &buffer);
  EXPECT_EQ(entry.flags, FI_COLLECTIVE);
  EXPECT_TRUE(buffer == expected);
}

void check_three_roots(const Party& party, fi_addr_t self, fi_addr_t group) {
  for (fi_addr_t root = 0; root != 3; ++root) {
    for (const std::size_t size : {4, 100'000}) check_broadcast(party, self, group, root, size);
  }
}

/// Runs `member` on a thread for each of three parties that all know each other.
void with_three_members(const std::function<void(Party&, fi_addr_t)>& member) {
  std::deque<Party> parties;
  for (int index = 0; index != 3; ++index) parties.emplace_back(collective_party);
  for (const Party& party : parties) {
    for (const Party& other : parties) party.insert(other.name());
  }
  std::barrier all_done(3);
  std::vector<std::jthread> threads;
  for (fi_addr_t self = 0; self != parties.size(); ++self) {
    threads.emplace_back([&, self] {
      member(parties[self], self);
      // Closing an endpoint waits until the others have left its groups, so all close together.
      all_done.arrive_and_wait();
      parties[self].close_all();
    });
  }
}

TEST(Collectives, EveryRootReachesEveryMemberAndAWildcardReceiveStealsNothing) {
  with_three_members([](Party& party, fi_addr_t self) {
    must(fi_trecv(party.endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, ~std::uint64_t{0},
                  nullptr));
    const fi_addr_t group = join_set(party, open_set(party, {.flags = FI_UNIVERSE}));
    check_three_roots(party, self, group);
    EXPECT_EQ(fi_broadcast(party.endpoint, nullptr, 0, nullptr, group, 3, FI_UINT8, 0, nullptr),
              -FI_EINVAL);
    EXPECT_EQ(fi_barrier(party.endpoint, group, nullptr), -FI_ENOSYS);
    EXPECT_TRUE(party.has_no_entry());
  });
}

TEST(Collectives, ASetBuiltFromOthersCanBeJoinedTwiceButOnlyByItsMembers) {
  with_three_members([](Party& party, fi_addr_t self) {
    fid_av_set* set =
        open_set(party, {.start_addr = FI_ADDR_NOTAVAIL, .end_addr = FI_ADDR_NOTAVAIL});
    must(fi_av_set_insert(set, 2));
    EXPECT_EQ(fi_av_set_insert(set, 2), -FI_EINVAL);
    must(fi_av_set_union(set, open_set(party, {.flags = FI_UNIVERSE})));
    must(fi_av_set_intersect(set, open_set(party, {.end_addr = 2, .stride = 2})));
    must(fi_av_set_diff(set, open_set(party, {.start_addr = 1, .end_addr = 1, .stride = 1})));
    EXPECT_EQ(fi_av_set_remove(set, 1), -FI_EINVAL);
    fid_mc* group = nullptr;
    if (self == 1) {
      EXPECT_EQ(fi_join_collective(party.endpoint, FI_ADDR_NOTAVAIL, set, 0, &group, nullptr),
                -FI_EINVAL);
      return;
    }
    const std::array groups = {join_set(party, set), join_set(party, set)};
    check_broadcast(party, self, groups[1], 0, 64);
    check_broadcast(party, self, groups[0], 2, 64);
  });
}

constexpr fi_addr_t node_count = 3;

/// Shared by the processes of one test.
struct Noticeboard {
  void wait_for_all(unsigned round) {
    ++arrivals;
    until([&] { return arrivals >= round * node_count; });
  }

  std::array<std::array<char, FI_NAME_MAX>, node_count> names;
  std::atomic<unsigned> arrivals;
};

void broadcast_as_node(fi_addr_t self, Noticeboard& board) {
  for (const char* name : {"WEFT_SOFT_NODE", "FI_WEFT_NODE_ID"}) {
    setenv(name, std::to_string(self).c_str(), 1);
  }
  Party party(collective_party);
  party.name().copy(board.names.at(self).data(), FI_NAME_MAX);
  board.wait_for_all(1);
  for (const auto& name : board.names) party.insert({name.begin(), name.end()});
  const fi_addr_t group = join_set(party, open_set(party, {.flags = FI_UNIVERSE}));
  check_three_roots(party, self, group);
  board.wait_for_all(2);
}

// Runs alone, since a process's node is settled when it first uses the provider.
TEST(AcrossNodes, EveryRootReachesEveryMember) {
  if (std::getenv("OFI_TEST_HAS_NODES") == nullptr) GTEST_SKIP() << "needs three software nodes";
  void* memory =
      mmap(nullptr, sizeof(Noticeboard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  auto* board = new (memory) Noticeboard{};
  for (fi_addr_t self = 0; self != node_count; ++self) {
    if (fork() != 0) continue;
    EXPECT_NO_THROW(broadcast_as_node(self, *board));
    std::exit(HasFailure() ? 1 : 0);
  }
  for (fi_addr_t child = 0; child != node_count; ++child) {
    int status = -1;
    wait(&status);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace weft::ofi_test
