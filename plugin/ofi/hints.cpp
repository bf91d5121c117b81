#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "plugin/ofi/info.hpp"

namespace weft::ofi {
namespace {

/// What later releases have appended to fi_domain_attr, after `tclass` and its padding.
struct LaterDomainAttributes {
  std::size_t max_ep_auth_key;
  std::uint32_t max_group_id;
};
constexpr std::size_t later_domain_offset = offsetof(fi_domain_attr, tclass) + sizeof(std::size_t);

/// Collects the hints that an offer does not meet.
class HintCheck {
 public:
  void require(bool holds, std::string_view complaint) {
    if (!holds) unmet_ += fmt::format("{}{}", unmet_.empty() ? "" : "; ", complaint);
  }

  void within(std::string_view name, std::uint64_t wanted, std::uint64_t offered, fi_type type) {
    const std::uint64_t missing = wanted & ~offered;
    if (missing == 0) return;
    std::array<char, 512> names{};
    fi_tostr_r(names.data(), names.size(), &missing, type);
    require(false, fmt::format("{} {:#x} ({}) not offered", name, missing, names.data()));
  }

  void at_most(std::string_view name, std::size_t wanted, std::size_t limit) {
    if (wanted > limit) require(false, fmt::format("{} {} is above {}", name, wanted, limit));
  }

  void named(std::string_view name, const char* wanted, const char* offered) {
    if (wanted == nullptr || strcasecmp(wanted, offered) == 0) return;
    require(false, fmt::format("{} is \"{}\", not \"{}\"", name, offered, wanted));
  }

  void traffic_class(std::uint32_t wanted) {
    // A label such as FI_TC_LOW_LATENCY only says what the traffic is like.
    require(wanted == FI_TC_UNSPEC || (wanted & FI_TC_LABEL) != 0,
            "a DSCP value in tclass is not applied; set FI_WEFT_TRAFFIC_CLASS");
  }

  const std::string& unmet() const { return unmet_; }

 private:
  std::string unmet_;
};

/// The attributes that both directions have.
template <typename Attributes>
void check_direction(HintCheck& check, const std::string& name, const Attributes& wanted,
                     const Attributes& offered) {
  check.within(name + ".op_flags", wanted.op_flags, offered.op_flags, FI_TYPE_OP_FLAGS);
  check.within(name + ".msg_order", wanted.msg_order, offered.msg_order, FI_TYPE_MSG_ORDER);
  check.within(name + ".comp_order", wanted.comp_order, offered.comp_order, FI_TYPE_MSG_ORDER);
  check.at_most(name + ".iov_limit", wanted.iov_limit, offered.iov_limit);
}

void check_transmit(HintCheck& check, const fi_tx_attr& wanted, const fi_tx_attr& offered) {
  check_direction(check, "tx_attr", wanted, offered);
  check.at_most("tx_attr.inject_size", wanted.inject_size, offered.inject_size);
  check.at_most("tx_attr.rma_iov_limit", wanted.rma_iov_limit, offered.rma_iov_limit);
  check.traffic_class(wanted.tclass);
}

void check_endpoint(HintCheck& check, const fi_ep_attr& wanted, const fi_ep_attr& offered) {
  check.require(wanted.protocol == FI_PROTO_UNSPEC || wanted.protocol == offered.protocol,
                "ep_attr.protocol names another protocol");
  check.at_most("ep_attr.protocol_version", wanted.protocol_version, offered.protocol_version);
  check.at_most("ep_attr.max_msg_size", wanted.max_msg_size, offered.max_msg_size);
  check.at_most("ep_attr.max_order_raw_size", wanted.max_order_raw_size,
                offered.max_order_raw_size);
  check.at_most("ep_attr.max_order_war_size", wanted.max_order_war_size,
                offered.max_order_war_size);
  check.at_most("ep_attr.max_order_waw_size", wanted.max_order_waw_size,
                offered.max_order_waw_size);
  check.at_most("ep_attr.tx_ctx_cnt", wanted.tx_ctx_cnt, offered.tx_ctx_cnt);
  check.at_most("ep_attr.rx_ctx_cnt", wanted.rx_ctx_cnt, offered.rx_ctx_cnt);
  check.at_most("ep_attr.auth_key_size", wanted.auth_key_size, offered.auth_key_size);
  check.require(offered.mem_tag_format == 0 ||
                    (wanted.mem_tag_format & ~offered.mem_tag_format & collective_tag_bit) == 0,
                "ep_attr.mem_tag_format has 64 bits, and FI_COLLECTIVE leaves 63");
}

void check_domain(HintCheck& check, const fi_domain_attr& wanted, const fi_domain_attr& offered) {
  using Limit = std::pair<const char*, std::size_t fi_domain_attr::*>;
  static constexpr std::array<Limit, 15> limits = {{
      {"mr_key_size", &fi_domain_attr::mr_key_size},
      {"cq_data_size", &fi_domain_attr::cq_data_size},
      {"cq_cnt", &fi_domain_attr::cq_cnt},
      {"ep_cnt", &fi_domain_attr::ep_cnt},
      {"tx_ctx_cnt", &fi_domain_attr::tx_ctx_cnt},
      {"rx_ctx_cnt", &fi_domain_attr::rx_ctx_cnt},
      {"max_ep_tx_ctx", &fi_domain_attr::max_ep_tx_ctx},
      {"max_ep_rx_ctx", &fi_domain_attr::max_ep_rx_ctx},
      {"max_ep_stx_ctx", &fi_domain_attr::max_ep_stx_ctx},
      {"max_ep_srx_ctx", &fi_domain_attr::max_ep_srx_ctx},
      {"cntr_cnt", &fi_domain_attr::cntr_cnt},
      {"mr_iov_limit", &fi_domain_attr::mr_iov_limit},
      {"auth_key_size", &fi_domain_attr::auth_key_size},
      {"max_err_data", &fi_domain_attr::max_err_data},
      {"mr_cnt", &fi_domain_attr::mr_cnt},
  }};
  for (const auto& [name, limit] : limits) {
    check.at_most(std::string("domain_attr.") + name, wanted.*limit, offered.*limit);
  }
  check.named("domain_attr.name", wanted.name, offered.name);
  check.within("domain_attr.caps", wanted.caps, offered.caps, FI_TYPE_CAPS);
  check.at_most("domain_attr.threading", wanted.threading, FI_THREAD_ENDPOINT);
  check.require(
      wanted.data_progress != FI_PROGRESS_AUTO || offered.data_progress == FI_PROGRESS_AUTO,
      "domain_attr.data_progress is FI_PROGRESS_MANUAL");
  check.require(wanted.resource_mgmt != FI_RM_ENABLED || offered.resource_mgmt == FI_RM_ENABLED,
                "domain_attr.resource_mgmt is FI_RM_DISABLED");
  check.at_most("domain_attr.av_type", wanted.av_type, FI_AV_TABLE);
  check.traffic_class(wanted.tclass);
}

std::uint64_t narrowed_capabilities(std::uint64_t offered, std::uint64_t wanted) {
  constexpr std::uint64_t transfers = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE;
  constexpr std::uint64_t message_directions = FI_SEND | FI_RECV;
  constexpr std::uint64_t access_directions = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  constexpr std::uint64_t free_of_charge = FI_MULTI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
  if (wanted == 0) return offered;
  if ((wanted & transfers) == 0) wanted |= offered & transfers;
  if ((wanted & (FI_MSG | FI_TAGGED | FI_COLLECTIVE)) != 0 && (wanted & message_directions) == 0) {
    wanted |= message_directions;
  }
  if ((wanted & (FI_RMA | FI_ATOMIC)) != 0 && (wanted & access_directions) == 0) {
    wanted |= access_directions;
  }
  return offered & (wanted | free_of_charge);
}

/// Weft can do without any mode. It prefers its own keys, which are unpredictable, and the
/// virtual addresses that the MPIs expect with them. But programs that ask for FI_RMA_EVENT, such
/// as libfabric's fi_multi_mr, count on keys agreed in advance, whatever modes they claim to
/// accept.
int narrowed_region_mode(const fi_info& offer, const fi_info& hints) {
  const int accepted = hints.domain_attr->mr_mode;
  if ((accepted & FI_MR_BASIC) != 0) return FI_MR_BASIC;
  if ((accepted & FI_MR_SCALABLE) != 0) return FI_MR_SCALABLE;
  if ((hints.caps & FI_RMA_EVENT) != 0) return 0;
  return (offer.caps & (FI_RMA | FI_ATOMIC)) != 0 ? offer.domain_attr->mr_mode & accepted : 0;
}

template <typename Choice>
void choose_if_set(Choice& offered, Choice wanted) {
  if (wanted != Choice{}) offered = wanted;
}

}  // namespace

std::string unmet_hints(const fi_info& offer, const fi_info& hints) {
  HintCheck check;
  check.within("caps", hints.caps | hints.tx_attr->caps | hints.rx_attr->caps, offer.caps,
               FI_TYPE_CAPS);
  check.require(hints.handle == nullptr, "handle is for connected endpoints");
  check_transmit(check, *hints.tx_attr, *offer.tx_attr);
  check_direction(check, "rx_attr", *hints.rx_attr, *offer.rx_attr);
  check_endpoint(check, *hints.ep_attr, *offer.ep_attr);
  check_domain(check, *hints.domain_attr, *offer.domain_attr);
  check.named("fabric_attr.name", hints.fabric_attr->name, offer.fabric_attr->name);
  return check.unmet();
}

std::string unmet_later_hints(const fi_domain_attr& wanted, std::uint32_t api_version) {
  const std::uint32_t version = std::min(api_version, fi_version());
  const auto* later = reinterpret_cast<const LaterDomainAttributes*>(
      reinterpret_cast<const char*>(&wanted) + later_domain_offset);
  HintCheck check;
  if (version >= FI_VERSION(1, 20))
    check.at_most("domain_attr.max_ep_auth_key", later->max_ep_auth_key, 0);
  if (version >= FI_VERSION(2, 0))
    check.at_most("domain_attr.max_group_id", later->max_group_id, 0);
  return check.unmet();
}

void narrow_to_hints(fi_info& offer, const fi_info& hints) {
  offer.caps =
      narrowed_capabilities(offer.caps, hints.caps) | hints.tx_attr->caps | hints.rx_attr->caps;
  offer.tx_attr->op_flags = hints.tx_attr->op_flags;
  offer.rx_attr->op_flags = hints.rx_attr->op_flags;
  // The queues grow as needed, so any size can be promised.
  offer.tx_attr->size = std::max(offer.tx_attr->size, hints.tx_attr->size);
  offer.rx_attr->size = std::max(offer.rx_attr->size, hints.rx_attr->size);

  fi_domain_attr& domain = *offer.domain_attr;
  const fi_domain_attr& wanted = *hints.domain_attr;
  domain.mr_mode = narrowed_region_mode(offer, hints);
  choose_if_set(domain.threading, wanted.threading);
  choose_if_set(domain.control_progress, wanted.control_progress);
  choose_if_set(domain.data_progress, wanted.data_progress);
  choose_if_set(domain.resource_mgmt, wanted.resource_mgmt);
  choose_if_set(domain.av_type, wanted.av_type);
}

}  // namespace weft::ofi
