// What a device says about itself and its ports.
#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstdio>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

constexpr std::uint8_t link_width_4x = 2;
constexpr std::uint8_t physical_state_polling = 2;
constexpr std::uint8_t physical_state_link_up = 5;

/// Copies to a structure that a program built against other headers may know as shorter or longer.
template <typename T>
void copy_out(const T& value, void* result, std::size_t size) {
  std::memset(result, 0, size);
  std::memcpy(result, &value, std::min(size, sizeof value));
}

ibv_device_attr device_attributes(const Context& context) {
  ibv_device_attr result{};
  std::snprintf(result.fw_ver, sizeof result.fw_ver, "1.0.0");
  result.node_guid = result.sys_image_guid = ibv_get_device_guid(context.context.device);
  result.max_mr_size = unlimited;
  result.page_size_cap = ~std::uint64_t{0xFFF};
  result.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_PORT_ACTIVE_EVENT |
                            IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_CURR_QP_STATE_MOD;
  if (family().xrc) result.device_cap_flags |= IBV_DEVICE_XRC;
  result.vendor_id = family().vendor_id;
  result.max_qp = result.max_cq = queue_slots - 256;
  result.max_qp_wr = max_queue_depth;
  result.max_sge = result.max_sge_rd = static_cast<int>(family().scatter_entries);
  if (family().srq) {
    result.max_srq = result.max_qp;
    result.max_srq_wr = result.max_qp_wr;
    result.max_srq_sge = result.max_sge;
  }
  result.max_cqe = static_cast<int>(family().completions);
  result.max_mr = max_regions - 1;
  result.max_pd = result.max_ah = 1 << 24;
  result.max_qp_rd_atom = result.max_qp_init_rd_atom = max_outstanding_reads;
  result.max_res_rd_atom = result.max_qp * result.max_qp_rd_atom;
  result.atomic_cap = family().atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  result.max_mcast_grp = family().group_attachments != 0 ? 1024 : 0;
  result.max_mcast_qp_attach = static_cast<int>(family().group_attachments);
  result.max_total_mcast_qp_attach = result.max_mcast_grp * result.max_mcast_qp_attach;
  result.max_pkeys = pkey_table_length;
  result.local_ca_ack_delay = 15;
  result.phys_port_cnt = context.device().port_count;
  return result;
}

ibv_port_attr port_attributes(const Port& port) {
  ibv_port_attr result{};
  const bool active = port.active;
  result.state = active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  result.phys_state = active ? physical_state_link_up : physical_state_polling;
  result.max_mtu = IBV_MTU_4096;
  result.active_mtu = static_cast<ibv_mtu>(std::countr_zero(port.mtu / 128));
  result.gid_tbl_len = gid_table_length;
  result.pkey_tbl_len = pkey_table_length;
  result.max_msg_sz = max_message_size;
  result.lid = port.lid();
  result.sm_lid = port.ethernet ? 0 : 1;
  result.max_vl_num = 1;
  result.subnet_timeout = 18;
  result.active_width = link_width_4x;
  for (const LinkRate& rate : link_rates) {
    if (rate.gigabits == port.gigabits) result.active_speed = rate.speed;
  }
  result.link_layer = port.ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
  if (port.ethernet) {
    result.port_cap_flags = IBV_PORT_IP_BASED_GIDS;
    result.flags = IBV_QPF_GRH_REQUIRED;
  }
  return result;
}

/// The port, if it has a table entry `index` of `length`; otherwise null with errno set.
const Port* queried_port(ibv_context* context, std::uint32_t number, std::uint32_t index = 0,
                         std::uint32_t length = 1) {
  const Context& self = context_of(context);
  if (self.device().removed) return refuse(EIO, "the device was removed");
  const Port* port = self.port(number);
  if (port == nullptr) return refuse(EINVAL, "the device has no port %u", number);
  if (index >= length) return refuse(EINVAL, "index %u is past the table's end", index);
  return port;
}

}  // namespace

int query_device(ibv_context* context, const ibv_query_device_ex_input*, ibv_device_attr_ex* result,
                 std::size_t size) {
  const Call call(context);
  if (call.error != 0) return call.error;
  ibv_device_attr_ex attributes{.orig_attr = device_attributes(call.context)};
  attributes.phys_port_cnt_ex = attributes.orig_attr.phys_port_cnt;
  copy_out(attributes, result, size);
  return 0;
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* result, std::size_t size) {
  const Port* port = queried_port(context, number);
  if (port == nullptr) return errno;
  copy_out(port_attributes(*port), result, size);
  return 0;
}

}  // namespace weft::soft

using namespace weft::soft;

int ibv_query_device(ibv_context* context, ibv_device_attr* result) {
  return query_device(context, nullptr, reinterpret_cast<ibv_device_attr_ex*>(result),
                      sizeof *result);
}

int(ibv_query_port)(ibv_context* context, std::uint8_t number, _compat_ibv_port_attr* result) {
  return query_port(context, number, reinterpret_cast<ibv_port_attr*>(result),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t number, std::uint32_t index,
                      ibv_gid_entry* result, std::uint32_t flags, std::size_t size) {
  const Port* port = queried_port(context, number, index, gid_table_length);
  if (port == nullptr) return errno;
  if (flags != 0) return EINVAL;
  const std::optional<GidEntry> entry = port->gid(index);
  if (!entry) return ENODATA;
  copy_out(ibv_gid_entry{entry->gid, index, number, entry->type, 0}, result, size);
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* results, std::size_t capacity,
                             std::uint32_t flags, std::size_t size) {
  std::size_t count = 0;
  for (std::uint32_t number = 1; number <= context_of(context).device().port_count; ++number) {
    for (std::uint32_t index = 0; index < gid_table_length; ++index) {
      ibv_gid_entry entry{};
      const int error = _ibv_query_gid_ex(context, number, index, &entry, flags, sizeof entry);
      if (error == ENODATA) continue;
      if (error != 0) return -error;
      if (count == capacity) return -EINVAL;
      copy_out(entry, reinterpret_cast<std::byte*>(results) + size * count++, size);
    }
  }
  return static_cast<ssize_t>(count);
}

int ibv_query_gid(ibv_context* context, std::uint8_t number, int index, ibv_gid* gid) {
  const Port* port = queried_port(context, number, index, gid_table_length);
  if (port == nullptr) return -1;
  *gid = port->gid(index).value_or(GidEntry{}).gid;
  return 0;
}

// Private to rdma-core, but its own tools call it. The type is 1 for RoCE v2, otherwise 0.
extern "C" int ibv_query_gid_type(ibv_context* context, std::uint8_t number, unsigned index,
                                  int* type) {
  const Port* port = queried_port(context, number, index, gid_table_length);
  if (port == nullptr) return -1;
  *type = port->gid(index).value_or(GidEntry{}).type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
  return 0;
}

int ibv_query_pkey(ibv_context* context, std::uint8_t number, int index, __be16* pkey) {
  const Port* port = queried_port(context, number, index, pkey_table_length);
  if (port == nullptr) return -1;
  *pkey = htobe16(port->pkey(index));
  return 0;
}

int ibv_get_pkey_index(ibv_context* context, std::uint8_t number, __be16 pkey) {
  const Port* port = queried_port(context, number);
  if (port == nullptr) return -1;
  for (std::uint32_t index = 0; index < pkey_table_length; ++index) {
    if (port->pkey(index) == be16toh(pkey)) return static_cast<int>(index);
  }
  return Failure{ENOENT}.minus_one();
}

// In units of 100 Mb/s. Newer than the headers that this is built with.
extern "C" int ibv_query_port_speed(ibv_context* context, std::uint32_t number,
                                    std::uint64_t* speed) {
  const Port* port = queried_port(context, number);
  if (port == nullptr) return errno;
  *speed = port->gigabits * 10;
  return 0;
}
