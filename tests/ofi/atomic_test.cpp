#include <array>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

using Words = std::array<std::int32_t, 3>;

class Atomics : public testing::Test {
 protected:
  /// Reads the target with an atomic, after all earlier ones.
  Words fetch() {
    Words values{};
    a.post([&] {
      return fi_fetch_atomic(a.endpoint, nullptr, values.size(), nullptr, values.data(), nullptr, 0,
                             address, key, FI_INT32, FI_ATOMIC_READ, nullptr);
    });
    EXPECT_EQ(a.next().flags, FI_ATOMIC | FI_READ);
    return values;
  }

  Words target = {10, 20, 30};
  Words old{};
  Pair pair{{.counted = FI_READ | FI_WRITE}};
  Party& a = pair.a;
  std::uint64_t address = address_of(&target);
  std::uint64_t key = pair.b.expose(&target, sizeof target);
};

TEST_F(Atomics, PlainAndInjectedOnesApplyInOrderAndAreCounted) {
  const Words operands = {1, 2, 3};
  a.post([&] {
    return fi_inject_atomic(a.endpoint, &operands, 3, 0, address, key, FI_INT32, FI_SUM);
  });
  a.post([&] {
    return fi_atomic(a.endpoint, &operands, 3, nullptr, 0, address, key, FI_INT32, FI_PROD,
                     context(1));
  });
  const fi_cq_err_entry entry = a.next();
  EXPECT_EQ(entry.op_context, context(1));
  EXPECT_EQ(entry.flags, FI_ATOMIC | FI_WRITE);
  EXPECT_EQ(fetch(), (Words{11, 44, 99}));
  EXPECT_EQ(fi_cntr_read(a.counter), 3);
}

TEST_F(Atomics, ACompareSwapsOnlyWhereItHoldsAndReturnsTheOldValues) {
  const Words operands = {1, 2, 3};
  const Words comparands = {10, 0, 30};
  a.post([&] {
    return fi_compare_atomic(a.endpoint, &operands, 3, nullptr, &comparands, nullptr, &old, nullptr,
                             0, address, key, FI_INT32, FI_CSWAP, nullptr);
  });
  EXPECT_EQ(a.next().err, 0);
  EXPECT_EQ(old, (Words{10, 20, 30}));
  EXPECT_EQ(fetch(), (Words{1, 20, 3}));
}

TEST_F(Atomics, SegmentsAndRangesAreCountedInElements) {
  Words operands = {100, 200, 300};
  const std::array<fi_ioc, 2> segments = {{{operands.data(), 2}, {&operands[2], 1}}};
  const std::array<fi_rma_ioc, 2> ranges = {{{address + 8, 1, key}, {address, 2, key}}};
  fi_ioc results{old.data(), 3};
  const fi_msg_atomic message{segments.data(), nullptr, 2, 0, ranges.data(), 2, FI_INT32, FI_SUM};
  a.post([&] { return fi_fetch_atomicmsg(a.endpoint, &message, &results, nullptr, 1, 0); });
  EXPECT_EQ(a.next().err, 0);
  EXPECT_EQ(old, (Words{30, 10, 20}));
  EXPECT_EQ(fetch(), (Words{210, 320, 130}));
}

TEST_F(Atomics, OneWithDataCompletesAtTheTargetAsAnAtomicAndAWriteAsAWrite) {
  Words operands = {1, 2, 3};
  const fi_ioc segment{operands.data(), 3};
  const fi_rma_ioc range{address, 3, key};
  const fi_msg_atomic message{&segment, nullptr, 1, 0, &range, 1, FI_INT32, FI_SUM, nullptr, 7};
  a.post([&] { return fi_atomicmsg(a.endpoint, &message, FI_REMOTE_CQ_DATA); });
  const fi_cq_err_entry entry = pair.b.next();
  EXPECT_EQ(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(entry.data, 7);
  a.post([&] { return fi_inject_writedata(a.endpoint, &operands, 4, 8, 0, address, key); });
  EXPECT_EQ(pair.b.next().flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
}

TEST_F(Atomics, WhatIsNotValidIsRefused) {
  std::size_t count = 0;
  must(fi_atomicvalid(a.endpoint, FI_DOUBLE, FI_SUM, &count));
  EXPECT_EQ(count, 512);
  must(fi_compare_atomicvalid(a.endpoint, FI_UINT128, FI_MSWAP, &count));
  EXPECT_EQ(count, 256);
  EXPECT_EQ(fi_atomicvalid(a.endpoint, FI_DOUBLE, FI_BOR, &count), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_atomicvalid(a.endpoint, FI_INT32, FI_ATOMIC_READ, &count), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_fetch_atomicvalid(a.endpoint, FI_INT32, FI_CSWAP, &count), -FI_EOPNOTSUPP);
  // libfabric 2 goes on with its short floats, where Weft has its pairs.
  const auto after_last = static_cast<fi_datatype>(FI_UINT128 + 1);
  EXPECT_EQ(fi_atomicvalid(a.endpoint, after_last, FI_MAX, &count), -FI_EOPNOTSUPP);
  EXPECT_EQ(fi_compare_atomicvalid(a.endpoint, FI_VOID, FI_CSWAP, &count), -FI_EOPNOTSUPP);
  for (const std::size_t excess : {std::size_t{1025}, (std::size_t{1} << 62) + 1}) {
    EXPECT_EQ(
        fi_atomic(a.endpoint, &old, excess, nullptr, 0, address, key, FI_INT32, FI_SUM, nullptr),
        -FI_EMSGSIZE);
  }
  EXPECT_EQ(fetch(), (Words{10, 20, 30}));
}

}  // namespace
}  // namespace weft::ofi_test
