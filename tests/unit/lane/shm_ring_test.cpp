#include "core/lane/shm_ring.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <deque>
#include <random>

#include "core/base/mapping.hpp"

namespace weft::lane::shm {
namespace {

class SharedRing : public testing::Test {
 protected:
  bool write(const std::vector<std::byte>& frame) {
    std::byte* room = writer_.reserve(cells_for(frame.size()));
    if (room == nullptr) return false;
    copy_bytes(room, frame.data(), frame.size());
    writer_.commit({static_cast<std::uint16_t>(frame.size()), Cell::in_place},
                   cells_for(frame.size()));
    return true;
  }

  Mapping memory_ = Mapping::anonymous(sizeof(Segment)).value();
  Segment& segment_ = *reinterpret_cast<Segment*>(memory_.data());
  RingWriter writer_{segment_.ring(large_rings), segment_.controls[large_rings]};
  RingReader reader_{segment_.ring(large_rings), segment_.controls[large_rings], segment_};
};

TEST_F(SharedRing, ACopyThatWasAimedMovesNothingOnceItsReceiverHasGivenUp) {
  int source = 1;
  int sink = 0;
  const iovec local{&source, sizeof source};
  const auto aim = [&] { return writer_.aim_copy(reinterpret_cast<std::uintptr_t>(&sink), 4); };
  ASSERT_EQ(::process_vm_writev(::getpid(), &local, 1, aim(), 1, 0), 4);
  source = 2;
  const iovec* aimed = aim();
  segment_.controls[large_rings].abandoned = true;
  reader_.bar_copy();
  EXPECT_EQ(::process_vm_writev(::getpid(), &local, 1, aimed, 1, 0), 0);
  EXPECT_EQ(sink, 1);
  EXPECT_EQ(aim(), nullptr);
}

// Each frame is filled with the stamps that its cells will expect on the next lap.
TEST_F(SharedRing, CarriesFramesInOrderEvenIfTheirBytesLookLikeStamps) {
  const int seed = testing::UnitTest::GetInstance()->random_seed();
  SCOPED_TRACE(testing::Message() << "--gtest_random_seed=" << seed);
  std::mt19937 random(seed);
  std::deque<std::vector<std::byte>> expected;
  for (int round = 0; round < 3000; ++round) {
    for (std::uint32_t writes = random() % 12; writes > 0; --writes) {
      std::vector<std::byte> frame(1 + random() % writer_.max_in_place(), std::byte(random()));
      std::uint32_t cell = writer_.position() + small_ring_cells;
      for (std::size_t at = sizeof(Cell::frame); at + 4 <= frame.size(); at += cell_size) {
        store(&frame[at], stamp_of(++cell));
      }
      if (write(frame)) expected.push_back(frame);
    }
    for (std::uint32_t reads = random() % 16; reads > 0 && reader_.ready(); --reads) {
      ByteView frame;
      ASSERT_TRUE(reader_.read(frame));
      if (frame.empty()) continue;
      ASSERT_FALSE(expected.empty());
      ASSERT_EQ(std::vector(frame.begin(), frame.end()), expected.front());
      expected.pop_front();
    }
    reader_.release();
  }
  EXPECT_GT(reader_.position(), 100 * small_ring_cells);
}

TEST_F(SharedRing, RefusesARecordThatPointsOutside) {
  ByteView frame;
  for (const Cell::Extent extent : {Cell::Extent{small_ring_cells * cell_size, Cell::in_place},
                                    Cell::Extent{8, place_in_pool(pool_buffers, 0)},
                                    Cell::Extent{pool_buffer_size, place_in_pool(0, 8)},
                                    Cell::Extent{pool_buffer_size + 1, 0}}) {
    segment_.ring(large_rings)[0].extent = extent;
    EXPECT_FALSE(reader_.read(frame));
  }
}

}  // namespace
}  // namespace weft::lane::shm
