#include <array>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

TEST(RemoteAccess, ATargetThatMakesNoCallIsWrittenAndRead) {
  Pair pair({.counted = FI_READ | FI_WRITE});
  const Party& a = pair.a;
  std::string window(600'000, '\0');
  const std::uint64_t key = pair.b.expose(window.data(), window.size());
  std::uint64_t operations = 0;
  for (const std::size_t size : {0, 1, 4097, 599'999}) {
    const std::string sent = pattern(size, size);
    std::string fetched(size, '\0');
    const std::uint64_t address = address_of(&window[1]);
    a.post([&] {
      return fi_write(a.endpoint, sent.data(), size, nullptr, 0, address, key, context(1));
    });
    EXPECT_EQ(a.next().flags, FI_RMA | FI_WRITE);
    a.post([&] {
      return fi_read(a.endpoint, fetched.data(), size, nullptr, 0, address, key, context(2));
    });
    EXPECT_EQ(a.next().flags, FI_RMA | FI_READ);
    EXPECT_TRUE(fetched == sent);
    operations += 2;
    EXPECT_EQ(fi_cntr_read(a.counter), operations);
  }
}

TEST(RemoteAccess, AnInjectedWriteIsCountedAndItsDataReachesTheTargetsQueue) {
  Pair pair({.capabilities = FI_RMA | FI_RMA_EVENT, .counted = FI_WRITE | FI_REMOTE_WRITE});
  std::string window = "........";
  const std::uint64_t key = pair.b.expose(window.data(), window.size());
  pair.a.post([&] { return fi_inject_write(pair.a.endpoint, "warp", 4, 0, 0, key); });
  pair.a.post([&] { return fi_inject_writedata(pair.a.endpoint, "weft", 4, 42, 0, 4, key); });
  const fi_cq_err_entry entry = pair.b.next();
  EXPECT_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
  EXPECT_EQ(entry.data, 42);
  must(fi_cntr_wait(pair.a.counter, 2, patience_ms));
  must(fi_cntr_wait(pair.b.counter, 2, patience_ms));
  EXPECT_EQ(window, "warpweft");
  EXPECT_TRUE(pair.a.has_no_entry());
  EXPECT_TRUE(pair.b.has_no_entry());
}

TEST(RemoteAccess, ARegionsCounterCountsWhatChangesItThroughAnyEndpoint) {
  Pair pair({.capabilities = FI_RMA | FI_ATOMIC | FI_RMA_EVENT});
  const Party& a = pair.a;
  Party& b = pair.b;
  std::array<std::uint64_t, 3> words{};
  fid_mr* region = nullptr;
  must(fi_mr_reg(b.domain, words.data(), 16, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region,
                 nullptr));
  must(fi_mr_bind(b.own(region), &b.counter->fid, FI_REMOTE_WRITE));
  const std::uint64_t key = fi_mr_key(region);
  const std::uint64_t other_key = b.expose(&words[2], 8, FI_REMOTE_WRITE, key + 1);
  const fi_addr_t later = a.insert(b.name(b.open_endpoint()));

  std::array<std::uint64_t, 2> values = {5, 6};

  const iovec segment{values.data(), 16};
  const std::array<fi_rma_iov, 2> ranges = {{{0, 8, key}, {8, 8, key}}};
  const fi_msg_rma message{&segment, nullptr, 1, later, ranges.data(), 2};
  a.post([&] { return fi_writemsg(a.endpoint, &message, 0); });
  must(fi_cntr_wait(b.counter, 1, patience_ms));
  a.next();
  a.post([&] { return fi_inject_write(a.endpoint, values.data(), 8, 0, 0, other_key); });
  for (const fi_op operation : {FI_ATOMIC_READ, FI_SUM}) {
    a.post([&] {
      return fi_fetch_atomic(a.endpoint, values.data(), 1, nullptr, &values[1], nullptr, 0, 0, key,
                             FI_UINT64, operation, nullptr);
    });
    a.next();
  }
  EXPECT_EQ(fi_cntr_read(b.counter), 2);
  EXPECT_EQ(words, (std::array<std::uint64_t, 3>{10, 6, 5}));
}

TEST(RemoteAccess, WithoutModesRegionsHaveChosenKeysAndStartAtZero) {
  Pair pair({.region_mode = 0});
  std::string first = "......";
  std::string second = "......";
  EXPECT_EQ(pair.b.expose(first.data(), first.size(), FI_REMOTE_WRITE, 1), 1);
  EXPECT_EQ(pair.b.expose(second.data(), second.size(), FI_REMOTE_WRITE, 2), 2);
  pair.b.expose(first.data(), first.size(), FI_SEND, 2);
  fid_mr* duplicate = nullptr;
  EXPECT_EQ(fi_mr_reg(pair.b.domain, first.data(), 1, FI_REMOTE_READ, 0, 2, 0, &duplicate, nullptr),
            -FI_ENOKEY);

  std::string sent = "abcdef";
  const std::array<iovec, 2> segments = {{{sent.data(), 1}, {&sent[1], 5}}};
  const std::array<fi_rma_iov, 2> ranges = {{{2, 4, 1}, {0, 2, 2}}};
  const fi_msg_rma message{segments.data(), nullptr, 2, 0, ranges.data(), 2};
  pair.a.post([&] { return fi_writemsg(pair.a.endpoint, &message, FI_DELIVERY_COMPLETE); });
  EXPECT_EQ(pair.a.next().err, 0);
  EXPECT_TRUE(pair.b.has_no_entry());
  EXPECT_EQ(first + second, "..abcdef....");
}

TEST(RemoteAccess, ABadKeyRangeOrRightFailsAndTouchesNothing) {
  Pair pair({.counted = FI_WRITE});
  const Party& a = pair.a;
  std::string window(300'000, '.');
  const std::uint64_t start = address_of(window.data());
  const std::uint64_t writable = pair.b.expose(window.data(), 200'000);
  const std::uint64_t readable = pair.b.expose(window.data(), window.size(), FI_REMOTE_READ);
  fid_mr* region = nullptr;
  must(fi_mr_reg(pair.b.domain, window.data(), window.size(), FI_REMOTE_WRITE, 0, 0, 0, &region,
                 nullptr));
  const std::uint64_t closed = fi_mr_key(region);
  must(fi_close(&region->fid));

  std::uint64_t failures = 0;
  for (const std::size_t size : {8, 100'000}) {
    const std::string sent = pattern(size);
    const std::array<fi_rma_iov, 5> targets = {{{start, size, writable ^ 1},
                                                {start, size, readable},
                                                {start, size, closed},
                                                {start - 1, size, writable},
                                                {start + 200'001 - size, size, writable}}};
    for (const fi_rma_iov& target : targets) {
      a.post([&] {
        return fi_write(a.endpoint, sent.data(), size, nullptr, 0, target.addr, target.key,
                        nullptr);
      });
      EXPECT_EQ(fi_cntr_wait(a.counter, 1, patience_ms), -FI_EAVAIL);
      EXPECT_EQ(a.next().err, FI_EACCES);
      EXPECT_EQ(fi_cntr_readerr(a.counter), ++failures);
    }
  }
  EXPECT_EQ(window.find_first_not_of('.'), std::string::npos);
}

}  // namespace
}  // namespace weft::ofi_test
