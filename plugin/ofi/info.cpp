#include "plugin/ofi/info.hpp"

#include <fmt/core.h>

#include <cstring>
#include <limits>
#include <new>
#include <vector>

#include "plugin/ofi/errors.hpp"
#include "plugin/ofi/nic.hpp"
#include "plugin/ofi/provider.hpp"
#include "weft/datagram.hpp"
#include "weft/endpoint.hpp"

namespace weft::ofi {
namespace {

enum class Offer { reliable, collective, datagram };

constexpr std::uint64_t reach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t access_orders =
    FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_RMA_RAR |
    FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |
    FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
/// Every bit is a field of its own, so any division of the tag into fields works.
constexpr std::uint64_t any_tag_format = 0xaaaa'aaaa'aaaa'aaaa;
// Only memory and descriptors limit these. Programs size arrays by them, so they stay modest.
constexpr std::size_t advertised_objects = 1024;
constexpr std::size_t advertised_depth = 16384;
constexpr std::size_t advertised_regions = std::size_t{1} << 24;

template <typename Pointer>
Pointer allocated(Pointer pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

void describe_domain(fi_domain_attr& domain, const std::string& name) {
  domain.name = allocated(strdup(name.c_str()));
  domain.threading = FI_THREAD_SAFE;
  domain.control_progress = domain.data_progress = FI_PROGRESS_AUTO;
  domain.resource_mgmt = FI_RM_ENABLED;
  domain.av_type = FI_AV_UNSPEC;
  domain.mr_key_size = sizeof(RegionKey);
  domain.cq_data_size = sizeof(std::uint64_t);
  domain.cq_cnt = domain.ep_cnt = domain.cntr_cnt = advertised_objects;
  domain.tx_ctx_cnt = domain.rx_ctx_cnt = advertised_objects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = 1;
  domain.mr_iov_limit = 1;
  domain.mr_cnt = advertised_regions;
  // Open MPI wants FI_REMOTE_COMM even for a job on one node, so it is offered without a port too.
  domain.caps = reach;
}

void describe_common(fi_info& info) {
  info.caps = FI_MSG | FI_SEND | FI_RECV | reach;
  info.tx_attr->op_flags = FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE;
  info.tx_attr->inject_size = max_inject_size;
  info.rx_attr->op_flags = FI_COMPLETION;
  info.tx_attr->size = info.rx_attr->size = advertised_depth;
  info.tx_attr->iov_limit = info.rx_attr->iov_limit = max_segments;
  info.ep_attr->protocol_version = 1;
  info.ep_attr->tx_ctx_cnt = info.ep_attr->rx_ctx_cnt = 1;
  info.fabric_attr->name = allocated(strdup(provider_name));
}

void describe_reliable(fi_info& info) {
  info.caps |= (transmit_capabilities | receive_capabilities) & ~(FI_MULTICAST | FI_COLLECTIVE);
  info.tx_attr->op_flags |= FI_DELIVERY_COMPLETE;
  info.rx_attr->op_flags |= FI_MULTI_RECV;
  info.tx_attr->msg_order = info.rx_attr->msg_order = FI_ORDER_SAS | access_orders;
  info.tx_attr->rma_iov_limit = max_segments;
  fi_ep_attr& endpoint = *info.ep_attr;
  endpoint.type = FI_EP_RDM;
  endpoint.protocol = FI_PROV_SPECIFIC | 0x5752;  // "WR"
  endpoint.max_msg_size = std::numeric_limits<ssize_t>::max();
  endpoint.max_order_raw_size = endpoint.max_order_war_size = max_ordered_size;
  endpoint.max_order_waw_size = max_ordered_size;
  endpoint.mem_tag_format = any_tag_format;
  info.domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
}

void describe_datagram(fi_info& info, std::size_t mtu) {
  info.caps |= FI_MULTICAST;
  info.tx_attr->op_flags |= FI_MULTICAST;
  info.ep_attr->type = FI_EP_DGRAM;
  info.ep_attr->protocol = FI_PROV_SPECIFIC | 0x5744;  // "WD"
  info.ep_attr->max_msg_size = mtu - datagram_header_size;
  info.tx_attr->inject_size = std::min(max_inject_size, info.ep_attr->max_msg_size);
  // No thread moves datagrams into receive buffers, and one that finds no room is lost.
  info.domain_attr->data_progress = FI_PROGRESS_MANUAL;
  info.domain_attr->resource_mgmt = FI_RM_DISABLED;
}

Result<Info> describe_offer(Offer offer, const Result<PortDescription>& port) {
  Info info(allocated(fi_allocinfo()));
  describe_common(*info);
  describe_domain(*info->domain_attr, port ? port->name : "shm");
  if (offer != Offer::datagram) {
    describe_reliable(*info);
  } else if (port) {
    describe_datagram(*info, port->mtu);
  } else {
    return tl::unexpected(Error{Status::unsupported, "it needs a port: " + port.error().message});
  }
  if (offer == Offer::collective) {
    info->caps |= FI_COLLECTIVE;
    info->ep_attr->mem_tag_format >>= 1;
  }
  if (port) info->nic = describe_nic(*port);
  return info;
}

/// `query.hints` are never null here, and `narrow` says whether the caller gave any.
Result<Info> make_offer(Offer offer, const Result<PortDescription>& port, const Query& query,
                        bool narrow) {
  Result<Info> described = describe_offer(offer, port);
  if (!described) return described;
  fi_info& info = **described;
  if (std::string unmet = unmet_hints(info, *query.hints); !unmet.empty()) {
    return tl::unexpected(Error{Status::unsupported, std::move(unmet)});
  }
  const int region_mode = info.domain_attr->mr_mode;
  narrow_to_hints(info, *query.hints);
  if (offer == Offer::reliable && query.hints->caps == 0) {
    info.caps &= ~FI_RMA_EVENT | query.hints->rx_attr->caps;
  }
  if (!narrow) info.domain_attr->mr_mode = region_mode;
  if (const Result<> filled = fill_addresses(info, query); !filled) {
    return tl::unexpected(filled.error());
  }
  info.tx_attr->caps = info.caps & transmit_capabilities;
  info.rx_attr->caps = info.caps & receive_capabilities;
  return described;
}

/// FI_COLLECTIVE costs a tag bit and the short paths, and FI_RMA_EVENT the unpredictable keys. So
/// the first entry has them only if asked to: MPICH takes every capability that it finds there.
std::vector<Offer> offers_for(const fi_info& hints) {
  const fi_ep_type type = hints.ep_attr->type;
  std::vector<Offer> offers;
  if (type == FI_EP_UNSPEC || type == FI_EP_RDM) {
    const bool collective = (hints.caps & FI_COLLECTIVE) != 0;
    if (!collective) offers.push_back(Offer::reliable);
    if (collective || hints.caps == 0) offers.push_back(Offer::collective);
  }
  if (type == FI_EP_UNSPEC || type == FI_EP_DGRAM) offers.push_back(Offer::datagram);
  return offers;
}

/// The caller's hints, with an empty structure for each that they leave out.
class CompleteHints {
 public:
  explicit CompleteHints(const fi_info* hints) : hints_(hints != nullptr ? *hints : fi_info{}) {
    if (hints_.tx_attr == nullptr) hints_.tx_attr = &transmit_;
    if (hints_.rx_attr == nullptr) hints_.rx_attr = &receive_;
    if (hints_.ep_attr == nullptr) hints_.ep_attr = &endpoint_;
    if (hints_.domain_attr == nullptr) hints_.domain_attr = &domain_;
    if (hints_.fabric_attr == nullptr) hints_.fabric_attr = &fabric_;
  }
  const fi_info* get() const { return &hints_; }

 private:
  fi_info hints_;
  fi_tx_attr transmit_{};
  fi_rx_attr receive_{};
  fi_ep_attr endpoint_{};
  fi_domain_attr domain_{};
  fi_fabric_attr fabric_{};
};

bool uses_port(const Settings& settings) {
  return settings.lanes.ud || settings.lanes.rc || settings.lanes.xrc;
}

Result<PortDescription> usable_port(const Settings& settings) {
  if (uses_port(settings)) return chosen_port(settings);
  return tl::unexpected(Error{Status::not_found, "FI_WEFT_LANES allows only shm"});
}

int refuse(std::string_view reason) {
  log_refusal(reason);
  return -FI_ENODATA;
}

}  // namespace

int list_offers(const Query& asked, fi_info** list) {
  if (!process_settings()) return report(process_settings().error());
  const Settings& settings = *process_settings();
  const Result<PortDescription> port = usable_port(settings);
  // Whether an endpoint can do without a port is the core's decision, unless one was named.
  if (!port && uses_port(settings) && !settings.device.empty()) return report(port.error());
  if (asked.api_version < FI_VERSION(1, 5)) return refuse("an API version before 1.5");
  if (asked.hints != nullptr && asked.hints->domain_attr != nullptr) {
    const std::string unmet = unmet_later_hints(*asked.hints->domain_attr, asked.api_version);
    if (!unmet.empty()) return refuse(unmet);
  }

  const CompleteHints hints(asked.hints);
  Query query = asked;
  query.hints = hints.get();
  const std::vector<Offer> offers = offers_for(*query.hints);
  if (offers.empty()) return refuse("ep_attr.type: Weft has FI_EP_RDM and FI_EP_DGRAM");

  Info first;
  fi_info* last = nullptr;
  std::vector<std::string> refusals;
  for (const Offer offer : offers) {
    Result<Info> info = make_offer(offer, port, query, asked.hints != nullptr);
    if (!info) {
      const char* type = offer == Offer::datagram ? "FI_EP_DGRAM" : "FI_EP_RDM";
      refusals.push_back(fmt::format("{}: {}", type, info.error().message));
    } else if (last == nullptr) {
      first = std::move(*info);
      last = first.get();
    } else {
      last = last->next = info->release();
    }
  }
  *list = first.release();
  if (*list != nullptr) return 0;
  for (const std::string& refusal : refusals) log_refusal(refusal);
  return -FI_ENODATA;
}

}  // namespace weft::ofi
