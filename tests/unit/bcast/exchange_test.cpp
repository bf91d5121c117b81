#include <algorithm>
#include <array>
#include <vector>

#include "tests/unit/bcast/fabric.hpp"
#include "weft/broadcast.hpp"

namespace weft::bcast::on_fabric {
namespace {

Address contribution(std::size_t member) { return {{static_cast<std::byte>(member + 1)}}; }

void expect_exchange_among(std::size_t size) {
  AddressTable table;
  std::vector<Endpoint> endpoints;
  std::vector<PeerId> members;
  std::vector<Address> expected;
  for (std::size_t i = 0; i < size; ++i) {
    endpoints.push_back(Endpoint::open({.addresses = &table}).value());
    members.push_back(table.insert(endpoints.back().address()).value());
    expected.push_back(contribution(i));
  }
  std::vector<AddressExchange> exchanges;
  exchanges.reserve(size);
  for (std::size_t i = 0; i < size; ++i) {
    exchanges.push_back(
        AddressExchange::start({&endpoints[i], members, i, contribution(i), 7}).value());
  }
  ASSERT_TRUE(eventually([&] {
    for (std::size_t i = 0; i < size; ++i) {
      std::array<Completion, 1> completion;
      if (endpoints[i].poll(completion) == 0) continue;
      EXPECT_TRUE(exchanges[i].take(completion[0]));
    }
    return std::ranges::all_of(exchanges, &AddressExchange::done);
  }));
  for (AddressExchange& exchange : exchanges) EXPECT_TRUE(exchange.result().value() == expected);
  EXPECT_FALSE(exchanges[0].take({.context = &table}));
}

TEST(AddressExchanges, GiveEveryMemberAllAddressesInOrder) {
  for (const std::size_t size : {1, 2, 5}) expect_exchange_among(size);
}

TEST(AddressExchanges, NeedAnEndpoint) {
  EXPECT_EQ(AddressExchange::start({}).error().status, Status::invalid_argument);
}

}  // namespace
}  // namespace weft::bcast::on_fabric
