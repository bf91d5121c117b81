#include <dlfcn.h>

#include <cstring>

#include "tests/ofi/party.hpp"

namespace weft::ofi_test {
namespace {

constexpr int usual_region_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

TEST(GetInfo, OpenMpisTaggedRouteGetsOneEntryWithWhatItAskedFor) {
  const Info hints = make_hints(FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->av_type = FI_AV_MAP;
  hints->domain_attr->cq_data_size = 4;
  const Info info = find_info(hints.get());
  ASSERT_TRUE(info);
  EXPECT_EQ(info->next, nullptr);
  EXPECT_EQ(info->caps, hints->caps | FI_SEND | FI_RECV | FI_MULTI_RECV);
  EXPECT_EQ(info->mode, 0);
  EXPECT_EQ(info->tx_attr->op_flags, FI_COMPLETION);
  EXPECT_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
  EXPECT_EQ(info->domain_attr->av_type, FI_AV_MAP);
  EXPECT_EQ(info->domain_attr->mr_mode, 0);
  EXPECT_EQ(info->domain_attr->domain, nullptr);
  EXPECT_NE(info->ep_attr->mem_tag_format >> 63, 0);
}

TEST(GetInfo, MpichCanAskForEveryCapabilityOfTheFirstEntry) {
  const Info hints = make_hints();
  const Info all = find_info(nullptr);
  ASSERT_TRUE(all);
  EXPECT_EQ(all->caps & (FI_COLLECTIVE | FI_RMA_EVENT), 0);
  EXPECT_EQ(all->domain_attr->mr_mode, usual_region_mode);
  hints->caps = all->caps;
  hints->domain_attr->mr_mode = usual_region_mode | FI_MR_ENDPOINT;
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE | FI_COMPLETION;
  hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |
                              FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
  hints->ep_attr->mem_tag_format = 0x00c000007fffffff;
  const Info info = find_info(hints.get());
  ASSERT_TRUE(info);
  EXPECT_EQ(info->caps, all->caps);
  EXPECT_EQ(info->domain_attr->mr_mode, usual_region_mode);
}

TEST(GetInfo, EachEntryIsAcceptedAsHintsAndSurvivesBeingCopied) {
  const Info list = find_info(make_hints(0, FI_EP_UNSPEC).get());
  ASSERT_TRUE(list);
  for (const fi_info* entry = list.get(); entry != nullptr; entry = entry->next) {
    const Info copy(fi_dupinfo(entry), fi_freeinfo);
    const std::string original = fi_tostr(entry, FI_TYPE_INFO);
    EXPECT_EQ(original.substr(original.find("fi_tx_attr")).size(),
              std::strlen(std::strstr(fi_tostr(copy.get(), FI_TYPE_INFO), "fi_tx_attr")));
    const Info again = find_info(copy.get());
    ASSERT_TRUE(again);
    EXPECT_EQ(again->caps, entry->caps);
  }
}

TEST(GetInfo, AHintThatCannotBeMetIsRefused) {
  const std::vector<void (*)(fi_info&)> demands = {
      [](fi_info& hints) { hints.caps |= FI_HMEM; },
      [](fi_info& hints) { hints.caps |= FI_FENCE; },
      [](fi_info& hints) { hints.caps |= FI_MULTICAST; },
      [](fi_info& hints) { hints.addr_format = FI_ADDR_STR; },
      [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; },
      [](fi_info& hints) { hints.ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT; },
      [](fi_info& hints) { hints.ep_attr->max_order_raw_size = 1 << 30; },
      [](fi_info& hints) { hints.tx_attr->inject_size = 1 << 20; },
      [](fi_info& hints) { hints.tx_attr->op_flags = FI_MATCH_COMPLETE; },
      [](fi_info& hints) { hints.tx_attr->comp_order = FI_ORDER_STRICT; },
      [](fi_info& hints) { hints.tx_attr->tclass = FI_TC_DSCP | 46; },
      [](fi_info& hints) { hints.rx_attr->iov_limit = 5; },
      [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; },
      [](fi_info& hints) { hints.domain_attr->name = strdup("mlx9_9:9"); },
      [](fi_info& hints) { hints.fabric_attr->name = strdup("other"); },
      [](fi_info& hints) {
        hints.caps |= FI_COLLECTIVE;
        hints.ep_attr->mem_tag_format = ~std::uint64_t{0};
      }};
  for (std::size_t index = 0; index != demands.size(); ++index) {
    const Info hints = make_hints(FI_TAGGED);
    demands[index](*hints);
    EXPECT_FALSE(find_info(hints.get())) << "demand " << index;
  }
}

TEST(GetInfo, DatagramsPromiseNeitherAutomaticProgressNorResourceManagement) {
  const Info hints = make_hints(FI_MSG, FI_EP_DGRAM);
  if (!find_info(hints.get())) GTEST_SKIP() << "datagrams need a port";
  hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
  EXPECT_FALSE(find_info(hints.get()));
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  EXPECT_FALSE(find_info(hints.get()));
  hints->domain_attr->resource_mgmt = FI_RM_DISABLED;
  EXPECT_TRUE(find_info(hints.get()));
}

// It asks as a program built on libfabric 2 would, whose symbols and structures are newer.
TEST(GetInfo, Libfabric2sHintsAreMetOrRefused) {
  if (fi_version() < FI_VERSION(2, 3)) GTEST_SKIP() << "this needs libfabric 2.3";
  struct DomainAttributes {
    fi_domain_attr first;
    std::size_t max_ep_auth_key;
    std::uint32_t max_group_id;
  };
  const auto duplicate = reinterpret_cast<decltype(&fi_dupinfo)>(dlsym(RTLD_DEFAULT, "fi_dupinfo"));
  const auto get = reinterpret_cast<decltype(&fi_getinfo)>(dlsym(RTLD_DEFAULT, "fi_getinfo"));
  make_hints();  // For its variables.
  const Info hints(duplicate(nullptr), fi_freeinfo);
  auto& domain = *reinterpret_cast<DomainAttributes*>(hints->domain_attr);
  const auto ask = [&](const char* node = nullptr) {
    fi_info* found = nullptr;
    get(FI_VERSION(2, 3), node, nullptr, 0, hints.get(), &found);
    return Info(found, fi_freeinfo);
  };
  ASSERT_TRUE(ask());
  domain.max_ep_auth_key = 2;
  EXPECT_FALSE(ask());
  domain.max_ep_auth_key = 0;
  domain.max_group_id = 1;
  EXPECT_FALSE(ask());
  domain.max_group_id = 0;

  hints->addr_format = 17;
  ASSERT_STREQ(fi_tostr(&hints->addr_format, FI_TYPE_ADDR_FORMAT), "FI_SOCKADDR_IP");
  const Info info = ask("127.0.0.1");
  ASSERT_TRUE(info);
  EXPECT_EQ(info->addr_format, FI_SOCKADDR_IN);
}

TEST(GetInfo, ALabelForTheKindOfTrafficIsNoObstacle) {
  const Info hints = make_hints(FI_MSG);
  hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
  EXPECT_TRUE(find_info(hints.get()));
}

TEST(GetInfo, OnlyTheDirectionsAskedForAreGranted) {
  const Info info = find_info(make_hints(FI_RMA | FI_REMOTE_READ).get());
  ASSERT_TRUE(info);
  EXPECT_EQ(info->caps & (FI_MSG | FI_SEND | FI_READ | FI_WRITE | FI_REMOTE_WRITE), 0);
  EXPECT_NE(info->rx_attr->caps & FI_REMOTE_READ, 0);
}

TEST(Objects, AnEventCanBeReadWithNoBuffer) {
  const Party party;
  fi_eq_entry event{};
  std::uint32_t kind = 0;
  ASSERT_EQ(fi_eq_write(party.events, FI_JOIN_COMPLETE, &event, sizeof event, 0), sizeof event);
  EXPECT_EQ(fi_eq_read(party.events, &kind, &event, 1, 0), -FI_ETOOSMALL);
  EXPECT_EQ(fi_eq_read(party.events, &kind, nullptr, 0, 0), 0);
  EXPECT_EQ(kind, FI_JOIN_COMPLETE);
  EXPECT_EQ(fi_eq_read(party.events, &kind, nullptr, 0, 0), -FI_EAGAIN);
}

TEST(Objects, AnErrorEntrysDataIsSetUnlessTheCallerLendsABuffer) {
  const Party party;
  char buffer = 0;
  for (const std::size_t lent : {0, 1}) {
    must(fi_recv(party.endpoint, &buffer, 1, nullptr, FI_ADDR_UNSPEC, &buffer));
    must(fi_cancel(&party.endpoint->fid, &buffer));
    fi_cq_err_entry entry{};
    until([&] { return fi_cq_read(party.queue, &entry, 1) == -FI_EAVAIL; });
    entry = {.err_data = &buffer, .err_data_size = lent};
    ASSERT_EQ(fi_cq_readerr(party.queue, &entry, 0), 1);
    EXPECT_EQ(entry.err_data, lent == 0 ? nullptr : &buffer);
    EXPECT_EQ(entry.err_data_size, 0);
  }
}

TEST(Objects, NoneClosesWhileInUseOrWorksBeforeItIsComplete) {
  Party party;
  for (fid* used :
       {&party.queue->fid, &party.vector->fid, &party.domain->fid, &party.fabric->fid}) {
    EXPECT_EQ(fi_close(used), -FI_EBUSY);
  }
  EXPECT_EQ(fi_ep_bind(party.endpoint, &party.counter->fid, FI_SEND), -FI_EOPBADSTATE);

  fid_ep* bare = nullptr;
  must(fi_endpoint(party.domain, party.info.get(), &bare, nullptr));
  EXPECT_EQ(fi_tinjectdata(party.own(bare), "x", 1, 0, 0, 0), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_enable(bare), -FI_ENOAV);
  must(fi_ep_bind(bare, &party.vector->fid, 0));
  EXPECT_EQ(fi_enable(bare), -FI_ENOCQ);
  const Party other;
  EXPECT_EQ(fi_ep_bind(bare, &other.queue->fid, FI_RECV), -FI_EDOMAIN);
}

}  // namespace
}  // namespace weft::ofi_test
