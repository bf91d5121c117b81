// What applications do to their memory, and how much of it they send.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "core/base/descriptor.hpp"
#include "tests/faults/job.hpp"

namespace weft::faults {
namespace {

using Memory = std::span<std::uint8_t>;

Memory map_pages(void* place, std::size_t size, int flags = MAP_PRIVATE | MAP_ANONYMOUS,
                 int file = -1) {
  void* start = ::mmap(place, size, PROT_READ | PROT_WRITE,
                       flags | (place != nullptr ? MAP_FIXED : 0), file, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return {static_cast<std::uint8_t*>(start), size};
}

bool holds_pattern(Memory memory, std::uint64_t seed) {
  return std::ranges::equal(memory, pattern(memory.size(), seed));
}

/// From rank 0's `memory` to rank 1's.
void expect_transfer(Process& me, Memory memory, std::uint64_t seed) {
  if (me.rank == 0) fill_pattern(memory, seed);
  me.succeed(me.rank == 0 ? me.send_from(1, memory) : me.receive_into(0, memory));
  EXPECT_TRUE(holds_pattern(memory, seed)) << "in transfer " << seed;
}

TEST(Memory, NewPagesAtAnOldAddressAreSentAndFilled) {
  run({.lanes = {"shm", "rc", "xrc"}}, [](Process& me) {
    me.join();
    me.warm_up(1 - me.rank);
    const Memory memory = map_pages(nullptr, 256 * kibibyte);
    const Memory middle = memory.subspan(64 * kibibyte, 64 * kibibyte);
    const std::vector<std::function<void()>> replacements = {
        [] {}, [&] { map_pages(memory.data(), memory.size()); },
        [&] { map_pages(middle.data(), middle.size()); },
        [&] { ::madvise(middle.data(), middle.size(), MADV_DONTNEED); },
        [&] {
          ::mremap(map_pages(nullptr, memory.size()).data(), memory.size(), memory.size(),
                   MREMAP_MAYMOVE | MREMAP_FIXED, memory.data());
        }};
    std::uint64_t seed = 0;
    for (const auto& replace : replacements) {
      replace();
      for (int use = 0; use < 2; ++use) expect_transfer(me, memory, ++seed);
    }
    // These come from mmap, and free gives them back.
    ::mallopt(M_MMAP_THRESHOLD, 64 * kibibyte);
    for (int use = 0; use < 4; ++use) {
      Bytes allocated(memory.size());
      expect_transfer(me, allocated, ++seed);
    }
    if (me.rank == 0) return;
    EXPECT_EQ(me.statistics().zero_copy_bytes, seed * memory.size());
  });
}

TEST(Memory, ForkAndSystemAfterSendingFromTheHeapHarmNeitherProcess) {
  run({}, [](Process& me) {
    me.join();
    me.warm_up(1 - me.rank);
    Bytes buffer(100'000);
    for (std::uint64_t seed = 1; seed <= 2; ++seed) {
      expect_transfer(me, buffer, seed);
      const pid_t child = ::fork();
      if (child == 0) {
        const bool intact = holds_pattern(buffer, seed);
        fill_pattern(buffer, 99);
        me.close();
        ::_exit(intact ? 0 : 1);
      }
      expect_transfer(me, buffer, seed + 10);
      int status = -1;
      ::waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
      EXPECT_EQ(std::system("true"), 0);
    }
    me.stream(1 - me.rank, 14);
    EXPECT_EQ(job_log(), "");
  });
}

TEST(Memory, ASlowReceiverFloodedWithTinyMessagesUsesMemoryInProportion) {
  run({}, [](Process& me) {
    constexpr std::uint64_t count = 50'000;
    me.join();
    me.warm_up(1 - me.rank);
    const std::size_t before = heap_in_use();
    me.barrier();
    for (std::uint64_t i = 0; me.rank == 0 && i < count; ++i) {
      me.poll_until([&] { return me.endpoint().inject(1, &i, sizeof i, 0, i) == Status::ok; });
    }
    if (me.rank == 0) me.succeed(me.send(1, 0, 0, Flags::confirm));
    me.barrier();
    EXPECT_LT(heap_in_use(), before + (me.rank == 0 ? mebibyte : 200 * count));
    for (std::uint64_t i = 0; me.rank == 1 && i < count; ++i) {
      Request request;
      std::uint64_t value = count;
      const iovec part{&value, sizeof value};
      me.endpoint().receive({0, {&part, 1}, 0, 0, &request, Flags::report | Flags::tagged});
      me.succeed(request);
      ASSERT_EQ(value, i);
    }
  });
}

TEST(Memory, ALargeMessageMayWaitForItsReceiveAndTheReceiverMayThenBeBusy) {
  run({}, [](Process& me) {
    me.join();
    me.warm_up(1 - me.rank);
    for (int round = 0; round < 20; ++round) {
      Request* request = me.rank == 0 ? &me.send(1, 64 * kibibyte, round) : nullptr;
      me.barrier();
      me.poll();
      if (me.rank == 1) request = &me.receive(0, 64 * kibibyte);
      if (me.rank == 1) std::this_thread::sleep_for(500us);
      me.succeed(*request);
    }
  });
}

/// Gigabytes that cost little memory: most pieces are views of one file. Those at either side of
/// each GiB boundary are pages of their own, and show whether offsets are right.
class HugeBuffer {
 public:
  static constexpr std::size_t piece = 4 * mebibyte;
  static constexpr std::size_t gibibyte = 1024 * mebibyte;

  HugeBuffer() : memory_(map_pages(nullptr, size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)) {
    const Descriptor file(::memfd_create("piece", 0));
    EXPECT_EQ(::ftruncate(file.get(), piece), 0);
    for (std::size_t at = 0; at < size; at += piece) {
      if (!is_own(at)) map_pages(&memory_[at], piece, MAP_SHARED | MAP_POPULATE, file.get());
    }
  }

  Memory first(std::size_t length) const { return memory_.first(length); }

  /// Calls `visit` with every distinct piece of the first `length` bytes, and its offset.
  void for_each(std::size_t length, const std::function<void(Memory, std::size_t)>& visit) const {
    for (std::size_t at = 0; at < length; at += piece) {
      if (is_own(at) || at == piece) visit(memory_.subspan(at, std::min(piece, length - at)), at);
    }
  }

 private:
  static constexpr std::size_t size = 4 * gibibyte + piece;
  static bool is_own(std::size_t at) { return (at + piece) % gibibyte <= piece; }

  Memory memory_;
};

TEST(Memory, MessagesOf2GiBAnd4GiBPlusOneByteAreDelivered) {
  run({.lanes = {"shm", "rc"}}, [](Process& me) {
    const HugeBuffer buffer;
    me.join();
    me.warm_up(1 - me.rank);
    for (const std::size_t size : {2 * HugeBuffer::gibibyte + 1, 4 * HugeBuffer::gibibyte + 1}) {
      if (me.rank == 0) {
        buffer.for_each(size, [&](Memory part, std::size_t at) { fill_pattern(part, size + at); });
        me.succeed(me.send_from(1, buffer.first(size)));
        continue;
      }
      EXPECT_EQ(me.succeed(me.receive_into(0, buffer.first(size))).length, size);
      buffer.for_each(size, [&](Memory part, std::size_t at) {
        EXPECT_TRUE(holds_pattern(part, size + at)) << "at " << at << " of " << size;
      });
    }
  });
}

}  // namespace
}  // namespace weft::faults
