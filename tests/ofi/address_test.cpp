#include <netinet/in.h>

#include <array>
#include <cstring>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

/// Sends a message and returns the source that the receiver sees.
fi_addr_t source_of_message(const Party& from, fi_addr_t to, const Party& receiver) {
  must(fi_recv(receiver.endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
  from.post([&] { return fi_inject(from.endpoint, nullptr, 0, to); });
  fi_addr_t source = 99;
  EXPECT_EQ(receiver.next(&source).err, 0);
  return source;
}

TEST(Addresses, GettingANameWithNoBufferTellsItsSize) {
  const Party party;
  std::size_t size = 0;
  EXPECT_EQ(fi_getname(&party.endpoint->fid, nullptr, &size), -FI_ETOOSMALL);
  EXPECT_EQ(size, 64);
}

void check_removal_and_reuse(PartyOptions options) {
  options.capabilities = FI_MSG | FI_SOURCE;
  const Party hub(options);
  const Party first(options);
  const Party second(options);
  first.insert(hub.name());
  second.insert(hub.name());
  EXPECT_EQ(hub.insert(hub.name()), 0);
  fi_addr_t slot = hub.insert(first.name());
  EXPECT_EQ(source_of_message(first, 0, hub), 1);
  EXPECT_EQ(source_of_message(second, 0, hub), FI_ADDR_NOTAVAIL);

  must(fi_av_remove(hub.vector, &slot, 1, 0));
  EXPECT_EQ(fi_av_remove(hub.vector, &slot, 1, 0), -FI_EINVAL);
  EXPECT_EQ(fi_inject(hub.endpoint, nullptr, 0, slot), -FI_EINVAL);
  EXPECT_EQ(hub.insert(second.name()), slot);
  EXPECT_EQ(source_of_message(hub, slot, second), 0);
  EXPECT_EQ(source_of_message(second, 0, hub), slot);
  EXPECT_EQ(source_of_message(first, 0, hub), FI_ADDR_NOTAVAIL);

  std::string found(FI_NAME_MAX, '\0');
  std::size_t size = found.size();
  must(fi_av_lookup(hub.vector, slot, found.data(), &size));
  EXPECT_EQ(found.substr(0, size), second.name());
}

TEST(Addresses, ARemovedIndexOfATableIsReusedAndThenNamesTheNewPeer) {
  check_removal_and_reuse({.vector_type = FI_AV_TABLE});
}

TEST(Addresses, AMapAllowsTheSame) { check_removal_and_reuse({.vector_type = FI_AV_MAP}); }

TEST(Addresses, SocketAddressesAllowTheSame) { check_removal_and_reuse({.node = "127.0.0.1"}); }

TEST(Addresses, ABadAddressFailsAloneAndSaysSo) {
  const Party party;
  const std::string addresses = std::string(64, '\0') + party.name();
  std::array<fi_addr_t, 2> inserted{};
  std::array<int, 2> codes{};
  EXPECT_EQ(fi_av_insert(party.vector, addresses.data(), 2, inserted.data(), FI_SYNC_ERR, &codes),
            1);
  EXPECT_EQ(inserted, (std::array<fi_addr_t, 2>{FI_ADDR_NOTAVAIL, 0}));
  EXPECT_EQ(codes, (std::array{FI_EINVAL, 0}));
}

TEST(Addresses, AVectorWithEventsReportsEachFailureAndThenTheCount) {
  Party party;
  fi_av_attr attributes{.flags = FI_EVENT};
  fid_av* vector = nullptr;
  must(fi_av_open(party.domain, &attributes, &vector, nullptr));
  const std::string addresses = party.name() + std::string(64, '\0');
  EXPECT_EQ(fi_av_insert(party.own(vector), addresses.data(), 2, nullptr, 0, nullptr), -FI_ENOEQ);
  must(fi_av_bind(vector, &party.events->fid, 0));
  must(fi_av_insert(vector, addresses.data(), 2, nullptr, 0, context(7)));

  fi_eq_err_entry failure{};
  EXPECT_EQ(fi_eq_read(party.events, nullptr, &failure, sizeof failure, 0), -FI_EAVAIL);
  EXPECT_EQ(fi_eq_readerr(party.events, &failure, 0), sizeof failure);
  EXPECT_EQ(failure.data, 1);
  EXPECT_EQ(failure.err, FI_EINVAL);
  const fi_eq_entry done = party.next_event(FI_AV_COMPLETE);
  EXPECT_EQ(done.context, context(7));
  EXPECT_EQ(done.data, 1);
}

TEST(Addresses, ANodeAndAServiceReachTheEndpointThatListensThere) {
  const PartyOptions options{.capabilities = FI_MSG, .node = "127.0.0.1"};
  const Party server(options);
  const Party client(options);
  sockaddr_in name{};
  ASSERT_EQ(server.name().size(), sizeof name);
  std::memcpy(&name, server.name().data(), sizeof name);
  const std::string service = std::to_string(ntohs(name.sin_port));

  const Info found = find_info(make_hints(FI_MSG).get(), "127.0.0.1", service.c_str());
  ASSERT_TRUE(found);
  EXPECT_EQ(found->addr_format, FI_SOCKADDR_IN);
  EXPECT_EQ(std::string(static_cast<char*>(found->dest_addr), found->dest_addrlen), server.name());
  std::array<char, 64> text{};
  std::size_t size = text.size();
  EXPECT_EQ(fi_av_straddr(client.vector, &name, text.data(), &size), "127.0.0.1:" + service);

  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  ASSERT_EQ(fi_av_insertsvc(client.vector, "127.0.0.1", service.c_str(), &peer, 0, nullptr), 1);
  EXPECT_EQ(source_of_message(client, peer, server), FI_ADDR_NOTAVAIL);
}

TEST(Addresses, ANameThatIsTakenStopsTheSecondEndpoint) {
  Party party({.node = "127.0.0.1"});
  std::memcpy(party.info->src_addr, party.name().data(), party.info->src_addrlen);
  testing::internal::CaptureStderr();
  EXPECT_THROW(party.open_endpoint(), std::runtime_error);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("choose a free service"),
            std::string::npos);
}

}  // namespace
}  // namespace weft::ofi_test
