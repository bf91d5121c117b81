#include "core/peer/address_table.hpp"

#include <gtest/gtest.h>
#include <malloc.h>

namespace weft {
namespace {

Address address_of(std::uint64_t endpoint) { return lane::encode({.endpoint = endpoint}); }

TEST(AddressTable, GivesTheLowestFreeIndexAndFindsItAgain) {
  AddressTable table;
  for (std::uint64_t i = 0; i < 1000; ++i) ASSERT_EQ(table.insert(address_of(i + 1)).value(), i);
  ASSERT_TRUE(table.remove(700));
  ASSERT_TRUE(table.remove(30));
  EXPECT_EQ(table.remove(30).error().status, Status::not_found);
  EXPECT_FALSE(table.lookup(30));
  EXPECT_EQ(table.impl().find(31), any_peer);
  EXPECT_EQ(table.insert(address_of(5000)).value(), 30U);
  EXPECT_EQ(table.lookup(30), address_of(5000));
  EXPECT_EQ(table.impl().find(5000), 30U);
  EXPECT_EQ(table.impl().find(1000), 999U);
}

TEST(AddressTable, RefusesGarbageAndNamesAnotherVersion) {
  AddressTable table;
  EXPECT_EQ(table.insert({}).error().status, Status::invalid_argument);
  const Error error = table.insert(lane::encode({.version = 9, .endpoint = 1})).error();
  EXPECT_NE(error.message.find("version 9"), std::string::npos);
}

std::size_t heap_in_use() { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; }

TEST(AddressTable, AnAddressCostsAtMost96Bytes) {
  const std::size_t before = heap_in_use();
  AddressTable table;
  for (std::uint64_t count = 1; count <= 1'000'000; ++count) {
    ASSERT_TRUE(table.insert(address_of(count)));
    if (count % 100'000 != 0) continue;
    // An endpoint adds a pointer for each index up to the highest that it uses.
    EXPECT_LE(heap_in_use() - before + count * sizeof(void*), count * 96);
  }
}

}  // namespace
}  // namespace weft
