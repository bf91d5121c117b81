#include "core/protocol/atomic.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <complex>
#include <cstring>
#include <limits>
#include <random>
#include <thread>
#include <vector>

namespace weft::protocol {
namespace {

template <typename T>
std::byte* bytes_of(T& value) {
  return reinterpret_cast<std::byte*>(&value);
}

/// The target's value afterwards. Checks that an aligned and an unaligned target agree, and that
/// the old value comes back.
template <typename T>
T applied(AtomicOperation operation, AtomicType type, T target, T operand, T comparand = {}) {
  EXPECT_EQ(atomic_element_size(operation, type), sizeof(T));
  std::array<T, 2> after{};
  for (std::size_t offset : {0, 1}) {
    alignas(32) std::array<std::byte, sizeof(T) + 1> memory{};
    std::memcpy(&memory[offset], &target, sizeof(T));
    T old{};
    apply_atomic(operation, type, 1,
                 {&memory[offset], bytes_of(operand), bytes_of(comparand), bytes_of(old)});
    EXPECT_TRUE(old == target);
    std::memcpy(bytes_of(after[offset]), &memory[offset], sizeof(T));
  }
  EXPECT_TRUE(after[0] == after[1]);
  return after[0];
}

TEST(Atomic, EachOperationStoresWhatItsNameSays) {
  using enum AtomicOperation;
  struct Case {
    AtomicOperation operation;
    std::int32_t operand, comparand, expected;
  };
  const std::vector<Case> on_twelve = {{min, -5, 0, -5},
                                       {min, 20, 0, 12},
                                       {max, -5, 0, 12},
                                       {max, 20, 0, 20},
                                       {sum, 10, 0, 22},
                                       {product, -2, 0, -24},
                                       {logical_or, 0, 0, 1},
                                       {logical_and, 0, 0, 0},
                                       {logical_and, 1, 0, 1},
                                       {logical_xor, 3, 0, 0},
                                       {logical_xor, 0, 0, 1},
                                       {bitwise_or, 10, 0, 14},
                                       {bitwise_and, 10, 0, 8},
                                       {bitwise_xor, 10, 0, 6},
                                       {read, 7, 0, 12},
                                       {write, 7, 0, 7},
                                       {masked_swap, 3, 6, 10},
                                       {swap_if_equal, 7, 12, 7},
                                       {swap_if_equal, 7, 11, 12},
                                       {swap_if_not_equal, 7, 12, 12},
                                       {swap_if_not_equal, 7, 11, 7},
                                       {swap_if_less_equal, 7, 12, 7},
                                       {swap_if_less_equal, 7, 13, 12},
                                       {swap_if_less, 7, 12, 12},
                                       {swap_if_less, 7, 11, 7},
                                       {swap_if_greater_equal, 7, 12, 7},
                                       {swap_if_greater_equal, 7, 11, 12},
                                       {swap_if_greater, 7, 12, 12},
                                       {swap_if_greater, 7, 13, 7}};
  for (const Case& each : on_twelve) {
    EXPECT_EQ(applied(each.operation, AtomicType::int32, 12, each.operand, each.comparand),
              each.expected)
        << "operation " << static_cast<int>(each.operation);
  }
}

TEST(Atomic, IntegersWrapAndKeepTheirSign) {
  using enum AtomicOperation;
  using Limits = std::numeric_limits<std::int64_t>;
  EXPECT_EQ(applied<std::int64_t>(sum, AtomicType::int64, Limits::max(), 1), Limits::min());
  EXPECT_EQ(applied<std::uint16_t>(product, AtomicType::uint16, 0xffff, 0xffff), 1);
  EXPECT_EQ(applied<std::int8_t>(max, AtomicType::int8, -1, 1), 1);
  EXPECT_EQ(applied<std::uint8_t>(max, AtomicType::uint8, 255, 1), 255);
  EXPECT_TRUE(applied<__int128>(product, AtomicType::int128, Limits::min(), -2) == __int128{1}
                                                                                       << 64);
}

TEST(Atomic, RealAndComplexNumbersFollowTheirOwnArithmetic) {
  using enum AtomicOperation;
  using Complex = std::complex<float>;
  using LongComplex = std::complex<long double>;
  EXPECT_EQ(applied(sum, AtomicType::float32, 1.5F, 0.25F), 1.75F);
  EXPECT_EQ(applied(min, AtomicType::float64, 1.5, -0.5), -0.5);
  EXPECT_EQ(applied(product, AtomicType::long_double, 1.5L, 3.0L), 4.5L);
  EXPECT_EQ(applied<Complex>(product, AtomicType::complex32, {1, 2}, {3, 4}), Complex(-5, 10));
  EXPECT_EQ(applied<Complex>(logical_and, AtomicType::complex32, {0, 2}, {0, 4}), Complex(1, 0));
  EXPECT_EQ(applied<LongComplex>(sum, AtomicType::long_double_complex, {1, 2}, {3, 4}),
            LongComplex(4, 6));
}

TEST(Atomic, OfEqualValuesTheLowerIndexWins) {
  using enum AtomicOperation;
  using Pair = std::array<std::int32_t, 2>;
  constexpr AtomicType type = AtomicType::int32_at_int32;
  EXPECT_EQ(applied<Pair>(max, type, {1, 2}, {3, 4}), (Pair{3, 4}));
  EXPECT_EQ(applied<Pair>(min, type, {1, 4}, {3, 2}), (Pair{1, 4}));
  for (const AtomicOperation operation : {min, max}) {
    EXPECT_EQ(applied<Pair>(operation, type, {1, 2}, {1, 4}), (Pair{1, 2}));
    EXPECT_EQ(applied<Pair>(operation, type, {1, 4}, {1, 2}), (Pair{1, 2}));
  }
  EXPECT_EQ(atomic_element_size(sum, type), 0);
}

// The types with a long double are left out, as the padding of its results is not defined.
TEST(Atomic, GuardedLoopsStoreWhatTheAtomicInstructionsDo) {
  std::mt19937 random(1);
  const auto numbers = [&](std::size_t size) {
    std::vector<std::byte> bytes(size);
    for (std::byte& one : bytes) one = static_cast<std::byte>(random() % 4 * 0x3f + 2);
    return bytes;
  };
  for (const int type_number : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 14, 15, 16, 17, 18, 19, 21, 22}) {
    for (int number = 0; number <= static_cast<int>(AtomicOperation::masked_swap); ++number) {
      const auto operation = static_cast<AtomicOperation>(number);
      const auto type = static_cast<AtomicType>(type_number);
      constexpr std::size_t count = 301;
      const std::size_t size = count * atomic_element_size(operation, type);
      if (size == 0) continue;
      const auto operands = numbers(size);
      const auto comparands = numbers(size);
      std::vector targets(2, numbers(size));
      std::vector results(2, numbers(size));
      apply_atomic(operation, type, count,
                   {targets[0].data(), operands.data(), comparands.data(), results[0].data()});
      apply_guarded(operation, type, size,
                    {targets[1].data(), operands.data(), comparands.data(), results[1].data()});
      EXPECT_TRUE(targets[0] == targets[1] && results[0] == results[1])
          << "operation " << number << " on type " << type_number;
    }
  }
}

TEST(Atomic, UndefinedPairsAndUnknownValuesHaveNoSize) {
  EXPECT_EQ(atomic_element_size(AtomicOperation::bitwise_or, AtomicType::float32), 0);
  EXPECT_EQ(atomic_element_size(AtomicOperation::masked_swap, AtomicType::float64), 0);
  EXPECT_EQ(atomic_element_size(AtomicOperation::min, AtomicType::complex64), 0);
  EXPECT_EQ(atomic_element_size(static_cast<AtomicOperation>(19), AtomicType::int32), 0);
  EXPECT_EQ(atomic_element_size(AtomicOperation::sum, static_cast<AtomicType>(23)), 0);
}

TEST(Atomic, AReadWorksOnReadOnlyMemory) {
  void* page = mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(page, MAP_FAILED);
  for (std::size_t offset : {0, 1}) {
    std::array<std::uint64_t, 2> old = {1, 1};
    apply_atomic(AtomicOperation::read, AtomicType::uint64, old.size(),
                 {static_cast<std::byte*>(page) + offset, nullptr, nullptr, bytes_of(old)});
    EXPECT_EQ(old[0] + old[1], 0);
  }
  munmap(page, 4096);
}

TEST(Atomic, ThreadsLoseNoUpdateAlignedOrNot) {
  constexpr std::uint64_t rounds = 5000;
  for (std::size_t offset : {0, 3}) {
    alignas(8) std::array<std::byte, 24> memory{};
    std::array<std::uint64_t, 2> steps = {1, 2};
    std::array<std::thread, 4> threads;
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        for (std::uint64_t round = 0; round < rounds; ++round) {
          apply_atomic(AtomicOperation::sum, AtomicType::uint64, steps.size(),
                       {&memory[offset], bytes_of(steps), nullptr, nullptr});
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    std::array<std::uint64_t, 2> totals{};
    std::memcpy(totals.data(), &memory[offset], sizeof totals);
    EXPECT_EQ(totals[0], rounds * threads.size());
    EXPECT_EQ(totals[1], 2 * rounds * threads.size());
  }
}

}  // namespace
}  // namespace weft::protocol
