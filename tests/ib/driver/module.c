// SPDX-License-Identifier: MIT OR GPL-2.0
// The module's parameters, and making the fabric. It is never unloaded: its guest ends instead.
#include <linux/dmi.h>
#include <linux/module.h>

#include "simib.h"

struct fabric fabric = {.lock = __SPIN_LOCK_UNLOCKED(fabric.lock),
                        .rings = IDR_INIT(fabric.rings),
                        .address_handles = IDR_INIT(fabric.address_handles),
                        .regions = IDR_INIT(fabric.regions),
                        .queue_pairs = IDR_INIT(fabric.queue_pairs),
                        .waiting = LIST_HEAD_INIT(fabric.waiting)};

static int mtus[MAX_HCAS];
static int rates[MAX_HCAS];

module_param_array(mtus, int, NULL, 0444);
MODULE_PARM_DESC(mtus, "each HCA's largest MTU in bytes");
module_param_array(rates, int, &fabric.hca_count, 0444);
MODULE_PARM_DESC(rates, "each HCA's rate: 10, 20 or 40 Gb/s. There are as many HCAs as rates");
module_param_array_named(multicast_received, fabric.multicast_received, ulong, NULL, 0444);
MODULE_PARM_DESC(multicast_received, "for each HCA, the datagrams that users got from other ports");

static int write_cable(const char* text, const struct kernel_param* parameter) {
  unsigned long interrupts;
  unsigned index, is_plugged;

  if (sscanf(text, "%u %u", &index, &is_plugged) != 2 || index >= MAX_HCAS || !fabric.hcas[index]) {
    return -EINVAL;
  }
  interrupts = lock_fabric();
  set_cable(index, is_plugged);
  unlock_fabric(interrupts);
  return 0;
}
module_param_call(cable, write_cable, NULL, NULL, 0200);
MODULE_PARM_DESC(cable, "write 'N 0' to pull HCA N's cable, and 'N 1' to plug it in");

static int make_hca(int index) {
  const struct ib_device_ops* parts[] = {
      &completion_operations, &datagram_operations, &device_operations,
      &management_operations, &memory_operations,   &queue_pair_operations,
      &receive_operations,    &ring_operations,     &send_operations};
  const enum ib_mtu mtu = ib_mtu_int_to_enum(mtus[index]);
  const u8 speed = rates[index] / 10;  // SDR, DDR and QDR are 1, 2 and 4.
  struct hca* hca;

  if (ib_mtu_enum_to_int(mtu) != mtus[index] ||
      (rates[index] != 10 && rates[index] != 20 && rates[index] != 40)) {
    return -EINVAL;
  }
  hca = fabric.hcas[index] = ib_alloc_device(hca, ib);
  if (!hca) return -ENOMEM;
  hca->index = index;
  INIT_LIST_HEAD(&hca->attachments);
  initialise_port(&hca->port, mtu, IB_WIDTH_4X, speed,
                  IB_PORT_SYS_IMAGE_GUID_SUP | IB_PORT_CLIENT_REG_SUP);
  initialise_port(&fabric.network_switch.ports[index + 1], IB_MTU_4096, IB_WIDTH_4X, speed, 0);
  hca->ib.node_type = RDMA_NODE_IB_CA;
  hca->ib.phys_port_cnt = 1;
  hca->ib.num_comp_vectors = 1;
  hca->ib.node_guid = node_guid(index);
  snprintf(hca->ib.node_desc, sizeof(hca->ib.node_desc), "simib%d", index);
  hca->ib.uverbs_cmd_mask |=
      BIT_ULL(IB_USER_VERBS_CMD_POST_SEND) | BIT_ULL(IB_USER_VERBS_CMD_REQ_NOTIFY_CQ);
  for (int part = 0; part < ARRAY_SIZE(parts); ++part) ib_set_device_ops(&hca->ib, parts[part]);
  return 0;
}

static int __init make_fabric(void) {
  int error = fabric.hca_count > 0 ? 0 : -EINVAL;
  int registered = 0;

  // It trusts its users, so it has no place on a machine that matters.
  if (!dmi_match(DMI_SYS_VENDOR, "QEMU")) {
    pr_err("simib: this driver is for QEMU guests only\n");
    return -ENODEV;
  }
  timer_setup(&fabric.retry_timer, retry_waiting_sends, 0);
  initialise_switch();
  for (int index = 0; !error && index < fabric.hca_count; ++index) error = make_hca(index);
  // With no DMA device, the kernel's clients pass virtual addresses.
  while (!error && registered < fabric.hca_count) {
    error = ib_register_device(&fabric.hcas[registered]->ib, "simib%d", NULL);
    if (!error) ++registered;
  }
  if (!error) return 0;
  while (registered) ib_unregister_device(&fabric.hcas[--registered]->ib);
  for (int index = 0; index < MAX_HCAS && fabric.hcas[index]; ++index) {
    ib_dealloc_device(&fabric.hcas[index]->ib);
  }
  return error;
}
module_init(make_fabric);

MODULE_DESCRIPTION("InfiniBand HCAs on one switch, in software, for tests");
MODULE_LICENSE("Dual MIT/GPL");
