// fi_getinfo: each kind of endpoint is described in full, compared with the hints, and then cut
// down to what they asked for.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <memory>
#include <string>

#include "weft/error.hpp"

namespace weft::ofi {

/// The arguments of fi_getinfo.
struct Query {
  std::uint32_t api_version = 0;
  const char* node = nullptr;
  const char* service = nullptr;
  std::uint64_t flags = 0;
  const fi_info* hints = nullptr;
};

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

/// With FI_COLLECTIVE, the messages that form a group have this tag bit and no others do.
inline constexpr std::uint64_t collective_tag_bit = std::uint64_t{1} << 63;

inline constexpr std::uint64_t transmit_capabilities = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC |
                                                       FI_MULTICAST | FI_COLLECTIVE | FI_SEND |
                                                       FI_READ | FI_WRITE;
inline constexpr std::uint64_t receive_capabilities =
    FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_RECV | FI_REMOTE_READ |
    FI_REMOTE_WRITE | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT;

int list_offers(const Query& query, fi_info** list);

/// Every hint that `offer` does not meet, for people; empty if it meets them all. Here and below
/// the hints have all their attribute structures.
std::string unmet_hints(const fi_info& offer, const fi_info& hints);

/// The same for the fields that libfabric 1.17 lacks. `wanted` is as the caller allocated it.
std::string unmet_later_hints(const fi_domain_attr& wanted, std::uint32_t api_version);

/// Takes out of `offer` what the hints did not ask for, and applies their choices.
void narrow_to_hints(fi_info& offer, const fi_info& hints);

/// Sets the address format and the source and destination addresses, or says why it cannot.
Result<> fill_addresses(fi_info& offer, const Query& query);

}  // namespace weft::ofi
