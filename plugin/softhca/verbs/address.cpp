// Address handles and multicast attachment.
#include <endian.h>
#include <netinet/ip.h>

#include <algorithm>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

bool is_multicast_lid(std::uint16_t lid) { return lid >= 0xC000 && lid != 0xFFFF; }

int resolve_source_gid(const Port& port, const ibv_ah_attr& attributes, Path& path) {
  if (attributes.is_global == 0) {
    return port.ethernet ? refuse(EINVAL, "an address on RoCE needs a GRH") : 0;
  }
  const std::optional<GidEntry> entry = port.gid(attributes.grh.sgid_index);
  if (!entry) return refuse(ENODATA, "GID index %u is empty", attributes.grh.sgid_index);
  path.source_gid = *entry;
  if (path.roce_v2() && is_ipv4_gid(entry->gid) != is_ipv4_gid(attributes.grh.dgid)) {
    return refuse(EINVAL, "the source and destination GIDs are of different IP versions");
  }
  return 0;
}

/// Reads the GIDs of a received packet, whose header is IPv4's on RoCE v2 over IPv4.
ibv_grh normalised_header(const Port& port, const ibv_grh& header) {
  if (!port.ethernet || be32toh(header.version_tclass_flow) >> 28 == 6) return header;
  iphdr ip{};
  std::memcpy(&ip, reinterpret_cast<const std::byte*>(&header + 1) - sizeof ip, sizeof ip);
  return {htobe32(std::uint32_t{ip.tos} << 20),
          0,
          IPPROTO_UDP,
          ip.ttl,
          ipv4_gid({ip.saddr}),
          ipv4_gid({ip.daddr})};
}

std::vector<Claim*>::iterator find_attachment(QueuePair& queue_pair, const ibv_gid& group) {
  return std::find_if(queue_pair.attachments.begin(), queue_pair.attachments.end(),
                      [&](const Claim* claim) { return same_gid(claim->group, group); });
}

int check_attachment(const QueuePair& queue_pair, const ibv_gid& group, std::uint16_t lid) {
  if (family().group_attachments == 0) return refuse(EOPNOTSUPP, "the HCA has no multicast");
  if (queue_pair.qp_type != IBV_QPT_UD) return refuse(EINVAL, "only a UD QP can join a group");
  if (!is_multicast_gid(group)) return refuse(EINVAL, "ibv_attach_mcast: not a multicast GID");
  const Port& port = fabric().ports[context_of(queue_pair.context).device().first_port];
  if (!port.ethernet && !is_multicast_lid(lid)) {
    return refuse(EINVAL, "ibv_attach_mcast: %#x is not a multicast LID", lid);
  }
  return 0;
}

}  // namespace

int resolve_path(const Context& context, const ibv_ah_attr& attributes, Path& path) {
  const Port* port = context.port(attributes.port_num);
  if (port == nullptr) return refuse(EINVAL, "the device has no port %u", attributes.port_num);
  if (attributes.sl > 15) return refuse(EINVAL, "a service level has four bits");
  path = {.attributes = attributes,
          .source = port->index,
          .source_lid = port->lid(),
          .destination = no_port};
  if (const int error = resolve_source_gid(*port, attributes, path)) return error;
  path.multicast =
      port->ethernet ? is_multicast_gid(attributes.grh.dgid) : is_multicast_lid(attributes.dlid);
  path.leaves_node =
      !port->ethernet || !fabric().configuration.routed ||
      (path.roce_v2() && is_ipv4_gid(path.source_gid.gid) && attributes.grh.hop_limit > 1);
  if (path.multicast) return 0;
  path.destination = find_destination(*port, attributes);
  if (port->ethernet && path.destination == no_port) {
    return refuse(ETIMEDOUT, "no host answers for the destination GID");
  }
  return 0;
}

}  // namespace weft::soft

using namespace weft::soft;

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
  const Call call(pd->context);
  if (call.error != 0) return Failure{call.error};
  Path path{};
  if (const int error = resolve_path(call.context, *attributes, path)) return Failure{error};
  ++static_cast<ProtectionDomain*>(pd)->users;
  ++call.driver.objects(ObjectKind::ah);
  return new AddressHandle{{pd->context, pd, 0}, std::make_shared<const Path>(path)};
}

int ibv_destroy_ah(ibv_ah* ah) {
  const Call call(ah->context, Call::teardown);
  if (call.error != 0) return call.error;
  --static_cast<ProtectionDomain*>(ah->pd)->users;
  call.driver.objects(ObjectKind::ah) -= 1;
  delete static_cast<AddressHandle*>(ah);
  return 0;
}

int ibv_init_ah_from_wc(ibv_context* context, std::uint8_t number, ibv_wc* completion, ibv_grh* grh,
                        ibv_ah_attr* result) {
  const Port* port = context_of(context).port(number);
  if (port == nullptr) return refuse(EINVAL, "the device has no port %u", number).minus_one();
  *result = {.dlid = completion->slid, .sl = completion->sl, .port_num = number};
  if ((completion->wc_flags & IBV_WC_GRH) == 0) return 0;
  const ibv_grh header = normalised_header(*port, *grh);
  const std::uint32_t flow = be32toh(header.version_tclass_flow);
  for (std::uint8_t index = 0; index < gid_table_length; ++index) {
    const std::optional<GidEntry> entry = port->gid(index);
    if (!entry || !same_gid(entry->gid, header.dgid)) continue;
    if ((entry->type == IBV_GID_TYPE_ROCE_V2) != (header.next_hdr == IPPROTO_UDP)) continue;
    result->is_global = 1;
    result->grh = {header.sgid, flow & 0xFFFFF, index, header.hop_limit,
                   static_cast<std::uint8_t>(flow >> 20)};
    return 0;
  }
  return refuse(ENOENT, "ibv_init_ah_from_wc: the packet was not sent to one of the port's GIDs")
      .minus_one();
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* completion, ibv_grh* grh, std::uint8_t number) {
  ibv_ah_attr attributes{};
  if (ibv_init_ah_from_wc(pd->context, number, completion, grh, &attributes) != 0) return nullptr;
  return ibv_create_ah(pd, &attributes);
}

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid) {
  const Call call(qp->context);
  if (call.error != 0) return call.error;
  auto& queue_pair = *static_cast<QueuePair*>(qp);
  if (const int error = check_attachment(queue_pair, *group, lid)) return error;
  if (find_attachment(queue_pair, *group) != queue_pair.attachments.end()) return 0;
  const FabricLock lock;
  const std::uint32_t device = call.context.device_index;
  const auto attached =
      std::count_if(fabric().claims.begin(), fabric().claims.end(), [&](const Claim& claim) {
        return claim.kind == ClaimKind::attachment && claim.place == device &&
               same_gid(claim.group, *group);
      });
  Claim* claim = attached < family().group_attachments
                     ? add_claim({.kind = ClaimKind::attachment,
                                  .process = call.driver.process->index,
                                  .place = device,
                                  .number = qp->qp_num,
                                  .group = *group,
                                  .lid = lid})
                     : nullptr;
  if (claim == nullptr) return refuse(ENOMEM, "ibv_attach_mcast: the group has too many QPs");
  queue_pair.attachments.push_back(claim);
  return 0;
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* group, std::uint16_t lid) {
  const Call call(qp->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto& queue_pair = *static_cast<QueuePair*>(qp);
  const auto found = find_attachment(queue_pair, *group);
  if (found == queue_pair.attachments.end() || (*found)->lid != lid) {
    return refuse(EINVAL, "ibv_detach_mcast: QP %#x is not attached to that GID and LID",
                  qp->qp_num);
  }
  const FabricLock lock;
  drop_claim(**found);
  queue_pair.attachments.erase(found);
  return 0;
}
