#include "plugin/softhca/verbs/datagram.hpp"

#include <endian.h>
#include <netinet/ip.h>

#include <algorithm>

#include "plugin/softhca/fabric/subnet.hpp"
#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

constexpr Nanoseconds longest_hold = 500 * microsecond;
constexpr std::uint8_t next_header_transport = 0x1B;
constexpr std::size_t transport_overhead = 24;  // The base and datagram headers, and the CRC.
constexpr std::size_t udp_header_size = 8;

std::uint16_t ipv4_checksum(const iphdr& header) {
  std::array<std::uint16_t, sizeof header / 2> words{};
  std::memcpy(words.data(), &header, sizeof header);
  std::uint32_t sum = 0;
  for (const std::uint16_t word : words) sum += word;
  while (sum > 0xFFFF) sum = (sum & 0xFFFF) + (sum >> 16);
  return ~sum;
}

/// What a receiver finds in its first 40 bytes: a GRH, or an IPv4 header in the second half.
ibv_grh routing_header(const Path& path, std::size_t payload_length) {
  const ibv_global_route& route = path.attributes.grh;
  const std::size_t length =
      (payload_length + 3) / 4 * 4 + transport_overhead + (path.roce_v2() ? udp_header_size : 0);
  if (!path.roce_v2() || !is_ipv4_gid(route.dgid)) {
    return {
        htobe32(6U << 28 | std::uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xFFFFF)),
        htobe16(length),
        path.roce_v2() ? std::uint8_t{IPPROTO_UDP} : next_header_transport,
        route.hop_limit,
        path.source_gid.gid,
        route.dgid};
  }
  iphdr ip{};
  ip.version = 4;
  ip.ihl = sizeof ip / 4;
  ip.tos = route.traffic_class;
  ip.tot_len = htobe16(length + sizeof ip);
  ip.frag_off = htobe16(IP_DF);
  ip.ttl = route.hop_limit;
  ip.protocol = IPPROTO_UDP;
  std::memcpy(&ip.saddr, &path.source_gid.gid.raw[12], sizeof ip.saddr);
  std::memcpy(&ip.daddr, &route.dgid.raw[12], sizeof ip.daddr);
  ip.check = ipv4_checksum(ip);
  ibv_grh header{};
  std::memcpy(reinterpret_cast<std::byte*>(&header + 1) - sizeof ip, &ip, sizeof ip);
  return header;
}

void discard_datagram(Driver& driver, const Datagram& datagram, const char* why) {
  ++driver.counters().undeliverable;
  explain("a datagram from QP %#x is dropped: %s", datagram.source_queue_pair, why);
}

const char* check_recipient(const QueueRecord& record, const Datagram& datagram,
                            const Recipient& recipient) {
  if (record.number != recipient.queue_pair || record.kind != QueueKind::ud ||
      record.port != recipient.port || !fabric().processes[record.owner].alive()) {
    return "the port has no such UD QP";
  }
  if (!record.can_receive()) return "the destination QP is not in RTR or RTS";
  if (!pkeys_match(datagram.pkey, record.pkey)) return "the pkeys do not match";
  return datagram.qkey == record.qkey ? nullptr : "the qkeys do not match";
}

Delivery consume_datagram_receive(Process& owner, const QueueRecord& record,
                                  const Datagram& datagram, const Path& path,
                                  const Segments& payload) {
  Arrival arrival{.payload = &payload,
                  .length = static_cast<std::uint32_t>(grh_size + payload.length()),
                  .queue_pair = record.number,
                  .source_queue_pair = datagram.source_queue_pair,
                  .immediate = datagram.immediate,
                  .source_lid = fabric().ports[path.source].lid(),
                  .service_level = path.attributes.sl,
                  .flags = static_cast<std::uint8_t>(datagram.has_immediate ? IBV_WC_WITH_IMM : 0),
                  .skipped = grh_size,
                  .solicited = datagram.solicited};
  if (path.attributes.is_global == 0) return deliver(owner, record, arrival);
  const ibv_grh header = routing_header(path, payload.length());
  Segments packet;
  packet.add(&header, sizeof header);
  for (const iovec& part : payload.parts()) packet.add(part.iov_base, part.iov_len);
  arrival.payload = &packet;
  arrival.flags |= IBV_WC_GRH;
  arrival.skipped = 0;
  return deliver(owner, record, arrival);
}

void arrive(Driver& driver, const Datagram& datagram, const Path& path, const Recipient& recipient,
            const Segments& payload) {
  const Port& port = fabric().ports[recipient.port];
  if (const char* why = obstacle(path, port)) return discard_datagram(driver, datagram, why);
  if (payload.length() > port.mtu) {
    return discard_datagram(driver, datagram, "it is longer than the remote port's MTU");
  }
  QueueRecord* record = find_queue(port.device, recipient.queue_pair);
  if (record == nullptr) return discard_datagram(driver, datagram, "the port has no such QP");
  Process& owner = fabric().processes[record->owner];
  Delivery result = Delivery::done;
  {
    const ProcessLock lock(owner);
    if (const char* why = check_recipient(*record, datagram, recipient)) {
      return discard_datagram(driver, datagram, why);
    }
    result = consume_datagram_receive(owner, *record, datagram, path, payload);
  }
  if (result == Delivery::no_receive) {
    ++driver.counters().no_receive;
    explain("a datagram to QP %#x is dropped: no receive is posted", recipient.queue_pair);
  } else if (result != Delivery::done) {
    discard_datagram(driver, datagram, "the receive is too short or bad, or its CQ is broken");
    fail_queue_pair(*record, recipient.queue_pair, IBV_EVENT_QP_FATAL);
  }
}

void hold(Driver& driver, const Datagram& datagram, const Path& path, const Recipient& recipient,
          const Segments& payload) {
  const auto due = now() + static_cast<Nanoseconds>(longest_hold * (0.1 + 0.9 * driver.random()));
  HeldDatagram held{datagram, path, recipient, std::vector<std::byte>(payload.length())};
  payload.gather(held.payload.data());
  driver.held_datagrams.emplace(due, std::move(held));
  driver.schedule(due);
}

/// Takes one copy of a datagram through the network's faults.
void carry(Driver& driver, const Datagram& datagram, const Path& path, const Recipient& recipient,
           const Segments& payload, bool chosen_to_drop) {
  const Faults& faults = fabric().faults;
  if (chosen_to_drop || faults.outage || driver.chance(faults.loss) ||
      (path.multicast && driver.chance(faults.multicast_loss))) {
    return ++driver.counters().dropped;
  }
  if (driver.chance(faults.duplication)) {
    ++driver.counters().duplicated;
    hold(driver, datagram, path, recipient, payload);
  }
  if (driver.chance(faults.reordering)) {
    ++driver.counters().reordered;
    return hold(driver, datagram, path, recipient, payload);
  }
  arrive(driver, datagram, path, recipient, payload);
}

bool passes(const DropFilter& filter, const Segments& payload) {
  if (payload.length() < filter.least_size) return false;
  if (!filter.has_byte) return true;
  const std::uint32_t offset = filter.byte_offset;
  if (offset >= payload.length()) return false;
  std::byte found{};
  payload.slice(offset, 1).gather(&found);
  return found == std::byte{filter.byte_value.load()};
}

bool is_chosen(DropList& list, const Segments& payload) {
  const std::uint32_t count = list.count;
  if (count == 0 || !passes(fabric().faults.drop_filter, payload)) return false;
  const auto* end = list.ordinals.cbegin() + count;
  return std::find(list.ordinals.cbegin(), end, ++list.seen) != end;
}

/// A QP gets a group's packets if its port has joined, and it is attached with the group's LID.
Group survey_group(const ibv_gid& gid) {
  Group group;
  std::vector<std::uint16_t> receiving_ports;
  for (const Claim& claim : fabric().claims) {
    if (!is_membership(claim) || !same_gid(claim.group, gid)) continue;
    group.qkey = claim.number;
    group.member_ports.push_back(claim.place);
    if (claim.kind == ClaimKind::join) receiving_ports.push_back(claim.place);
  }
  for (const Claim& claim : fabric().claims) {
    if (claim.kind != ClaimKind::attachment || !same_gid(claim.group, gid)) continue;
    const Device& device = fabric().devices[claim.place];
    // The QP may not have a port yet, so every joined port of its device is a candidate.
    for (std::uint16_t port = device.first_port; port < device.first_port + device.port_count;
         ++port) {
      if (std::count(receiving_ports.begin(), receiving_ports.end(), port) == 0) continue;
      if (!fabric().ports[port].ethernet && claim.lid != multicast_lid(gid)) continue;
      group.recipients.push_back({port, static_cast<std::uint32_t>(claim.number)});
    }
  }
  return group;
}

const Group& find_group(GroupCache& cache, const ibv_gid& gid) {
  if (const std::uint32_t version = fabric().claims_version; version != cache.version) {
    cache = {version, {}};
  }
  const auto entry = cache.groups.try_emplace({gid.global.subnet_prefix, gid.global.interface_id});
  if (entry.second) {
    const FabricLock lock;
    entry.first->second = survey_group(gid);
  }
  return entry.first->second;
}

const char* check_multicast(const Group& group, const Datagram& datagram, const Path& path) {
  if (group.member_ports.empty()) return "no port has joined the group";
  if (datagram.qkey != group.qkey) return "the qkey is not the group's";
  if (fabric().ports[path.source].ethernet) return nullptr;
  if (path.attributes.dlid != multicast_lid(path.attributes.grh.dgid)) {
    return "the LID is not the group's";
  }
  const auto& ports = group.member_ports;
  const bool joined = std::count(ports.begin(), ports.end(), path.source) != 0;
  return joined ? nullptr : "the sending port has not joined the group";
}

void send_multicast(Driver& driver, const Datagram& datagram, const Path& path,
                    std::uint32_t destination, const Segments& payload) {
  if (path.attributes.is_global == 0 || destination != multicast_queue_pair) {
    return discard_datagram(driver, datagram, "multicast needs a GRH and QP number 0xFFFFFF");
  }
  const Group& group = find_group(driver.groups, path.attributes.grh.dgid);
  if (const char* why = check_multicast(group, datagram, path)) {
    return discard_datagram(driver, datagram, why);
  }
  const bool chosen = is_chosen(fabric().faults.multicast_drops, payload);
  for (const Recipient& recipient : group.recipients) {
    carry(driver, datagram, path, recipient, payload, chosen);
  }
}

}  // namespace

void send_datagram(Driver& driver, const QueuePair& sender, const ibv_send_wr& request,
                   const Path& path, const Segments& payload) {
  const auto& destination = request.wr.ud;
  const bool own_qkey = destination.remote_qkey >> 31 != 0;
  const Datagram datagram{.source_queue_pair = sender.qp_num,
                          .qkey = own_qkey ? sender.record->qkey : destination.remote_qkey,
                          .immediate = has_immediate(request) ? request.imm_data : 0,
                          .pkey = sender.record->pkey,
                          .has_immediate = has_immediate(request),
                          .solicited = (request.send_flags & IBV_SEND_SOLICITED) != 0};
  if (path.multicast)
    return send_multicast(driver, datagram, path, destination.remote_qpn, payload);
  if (path.destination == no_port) {
    return discard_datagram(driver, datagram, "no port has the destination's address");
  }
  carry(driver, datagram, path, {path.destination, destination.remote_qpn}, payload,
        is_chosen(fabric().faults.unicast_drops, payload));
}

Nanoseconds release_held_datagrams(Driver& driver, Nanoseconds time) {
  auto& held = driver.held_datagrams;
  for (; !held.empty() && held.begin()->first <= time; held.erase(held.begin())) {
    const HeldDatagram& next = held.begin()->second;
    Segments payload;
    payload.add(next.payload.data(), next.payload.size());
    arrive(driver, next.datagram, next.path, next.recipient, payload);
  }
  return held.empty() ? forever : held.begin()->first;
}

}  // namespace weft::soft
