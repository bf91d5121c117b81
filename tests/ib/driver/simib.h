// SPDX-License-Identifier: MIT OR GPL-2.0
// InfiniBand HCAs on one switch, in software, for the kernel's own stack and OpenSM to run on.
//
// The driver supplies only what hardware would: queues, delivery, forwarding tables and subnet
// management agents. It speaks Soft-RoCE's user interface, so the stock rxe provider drives it.
// Packets are delivered at once, by the sender, under one lock. RC moves whole messages.
#pragma once

#include <linux/interrupt.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_smi.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_user_rxe.h>
#include <rdma/uverbs_ioctl.h>

enum {
  MAX_HCAS = 8,
  PKEY_TABLE_LENGTH = 32,
  MAX_SEGMENTS = 32,
  MAX_INLINE = 512,
  MAX_QUEUE_DEPTH = 16384,
  MAX_COMPLETIONS = 1 << 20,
  LID_TABLE_LENGTH = 1024,
  FIRST_MULTICAST_LID = 0xc000,
  PERMISSIVE_LID = 0xffff,
  GRH_SIZE = 40,
  LARGEST_MTU = 4096,
};

/// A queue in the layout that the rxe provider maps.
struct ring {
  struct rxe_queue_buf* shared;
  u32 index_mask;
  u32 slot_shift;
  int id;
};

struct port {
  struct ib_port_info info;
  __be16 pkeys[PKEY_TABLE_LENGTH];
};

struct hca {
  struct ib_device ib;
  int index;
  struct port port;
  struct queue_pair* management[2];  ///< QP 0 and QP 1.
  struct list_head attachments;
};

struct context {
  struct ib_ucontext ib;
};

struct protection_domain {
  struct ib_pd ib;
};

struct address_handle {
  struct ib_ah ib;
  struct rdma_ah_attr path;
  int id;
};

struct completion_queue {
  struct ib_cq ib;
  struct ring ring;
  bool is_users;
  enum ib_cq_notify_flags armed;
  struct tasklet_struct notifier;
};

struct shared_receive_queue {
  struct ib_srq ib;
  struct ring ring;
  u32 limit;
  u32 segments;
};

struct queue_pair {
  struct ib_qp ib;
  struct hca* hca;
  struct ring sends;
  struct ring receives;
  struct ib_qp_attr attributes;
  bool signals_all;
  bool is_users;
  bool is_established;
  int retries;
  unsigned long retry_at;
  struct list_head waiting;  ///< Linked while its first request waits for a retry.
};

struct packet {
  u16 source_lid;
  u16 destination_lid;
  u16 pkey;
  u8 service_level;
  bool has_grh;
  bool has_immediate;
  bool solicited;
  u32 source_qp;
  u32 destination_qp;
  u32 qkey;
  u32 length;
  __be32 immediate;
  struct ib_grh grh;
  u8 payload[LARGEST_MTU];
};

/// Port 0 is the switch's own, and HCA n hangs on port n + 1.
struct network_switch {
  struct port ports[MAX_HCAS + 1];
  u8 info[IB_SMP_DATA_SIZE];
  u8 unicast_ports[LID_TABLE_LENGTH];
  __be16 multicast_masks[LID_TABLE_LENGTH];
};

struct fabric {
  spinlock_t lock;  ///< Guards all of the driver's state.
  int hca_count;
  struct hca* hcas[MAX_HCAS];
  struct network_switch network_switch;
  struct idr rings, address_handles, regions, queue_pairs;
  struct list_head waiting;
  struct timer_list retry_timer;
  struct packet packet;  ///< The one under way.
  /// For each HCA, the multicast datagrams from other ports that a user's QP has received.
  unsigned long multicast_received[MAX_HCAS];
};

extern struct fabric fabric;

#define OWNER(type, pointer) container_of(pointer, struct type, ib)

static inline unsigned long lock_fabric(void) {
  unsigned long interrupts;

  spin_lock_irqsave(&fabric.lock, interrupts);
  return interrupts;
}

static inline void unlock_fabric(unsigned long interrupts) {
  spin_unlock_irqrestore(&fabric.lock, interrupts);
}

/// These two take the lock. The first returns the id or a negative error.
static inline int add_object(struct idr* table, void* object, int first_id) {
  const unsigned long interrupts = lock_fabric();
  const int id = idr_alloc_cyclic(table, object, first_id, 1 << 19, GFP_ATOMIC);

  unlock_fabric(interrupts);
  return id;
}

static inline void remove_object(struct idr* table, int id) {
  const unsigned long interrupts = lock_fabric();

  idr_remove(table, id);
  unlock_fabric(interrupts);
}

static inline int answer_user(struct ib_udata* user, void* response, size_t size) {
  return user ? ib_copy_to_udata(user, response, min(size, user->outlen)) : 0;
}

static inline enum ib_port_state port_state(const struct port* port) {
  return port->info.linkspeed_portstate & 0xf;
}
static inline u16 port_lid(const struct port* port) { return be16_to_cpu(port->info.lid); }
static inline enum ib_mtu port_mtu(const struct port* port) {
  return port->info.neighbormtu_mastersmsl >> 4;
}
static inline enum ib_mtu port_largest_mtu(const struct port* port) {
  return port->info.inittypereply_mtucap & 0xf;
}
static inline __be64 node_guid(int node) { return cpu_to_be64(2ULL << 56 | (node + 1) << 8); }
static inline __be64 port_guid(int node) { return node_guid(node) | cpu_to_be64(1); }
static inline u16 pkey_at(const struct hca* hca, unsigned index) {
  return be16_to_cpu(hca->port.pkeys[index % PKEY_TABLE_LENGTH]);
}
/// One partition, of which at least one side is a full member.
static inline bool pkeys_match(u16 a, u16 b) {
  return (a & 0x7fff) && !((a ^ b) & 0x7fff) && ((a | b) & 0x8000);
}
static inline bool is_multicast_lid(u16 lid) {
  return lid >= FIRST_MULTICAST_LID && lid != PERMISSIVE_LID;
}
static inline bool is_smp_request(const struct ib_smp* smp) {
  return smp->method == IB_MGMT_METHOD_GET || smp->method == IB_MGMT_METHOD_SET;
}

// What follows needs the lock, except for making and freeing rings.

int ring_create(struct ring* ring, u32* depth, u32 entry_size, struct mminfo* mapping);
void ring_free(struct ring* ring);
u32 ring_count(const struct ring* ring);
/// The oldest entry, and the next free one. Null if there is none.
void* ring_front(const struct ring* ring);
void* ring_back(const struct ring* ring);
void ring_pop(struct ring* ring);
void ring_push(struct ring* ring);

/// Both write to the memory if `access` names a write, and else read it. They return 0, -EACCES,
/// or -EMSGSIZE if the segments are too short.
int copy_region(struct ib_pd* domain, u32 key, u64 address, u8* bytes, u32 length, int access);
int copy_segments(struct ib_pd* domain, const struct rxe_dma_info* segments, u32 offset,
                  void* bytes, u32 length, int access);
void store_segments(struct rxe_dma_info* segments, const struct ib_sge* list, int count);

void complete_request(struct ib_cq* queue, struct ib_wc* completion, bool solicited);

struct queue_pair* find_queue_pair(struct hca* hca, u32 number);
void raise_queue_pair_event(struct queue_pair* queue_pair, enum ib_event_type type);
void fail_queue_pair(struct queue_pair* queue_pair);
void flush_queue_pair(struct queue_pair* queue_pair);

bool can_receive(const struct queue_pair* queue_pair);
struct rxe_recv_wqe* next_receive(struct queue_pair* queue_pair);
int scatter(struct queue_pair* queue_pair, u32 offset, void* bytes, u32 length);
/// Completes the next receive. `error` is what scatter returned.
void finish_receive(struct queue_pair* queue_pair, struct ib_wc* completion, int error,
                    bool solicited);

int gather(struct queue_pair* queue_pair, const struct rxe_send_wqe* request, u32 offset,
           void* bytes, u32 length);
void retry_waiting_sends(struct timer_list* timer);

/// A send ends in a completion's status, or for RC in one of these.
enum { RECEIVER_NOT_READY = -1, NO_ANSWER = -2 };
int send_datagram(struct queue_pair* sender, const struct rxe_send_wqe* request);
int send_connected(struct queue_pair* sender, const struct rxe_send_wqe* request);
void receive_packet(struct hca* hca, struct packet* packet);

int switch_port_for(u16 lid);
void switch_receive(int port, struct packet* packet);
void switch_transmit(int port, struct packet* packet);

void initialise_port(struct port* port, enum ib_mtu mtu, u8 width, u8 speed, u32 capabilities);
void initialise_switch(void);
/// Turns a request into its response. `hca` is null for the switch.
void answer_smp(struct hca* hca, int arrival_port, struct ib_smp* smp);
void set_cable(int hca_index, bool is_plugged);

/// Each file's part of the device's operations.
extern const struct ib_device_ops completion_operations, datagram_operations, device_operations,
    management_operations, memory_operations, queue_pair_operations, receive_operations,
    ring_operations, send_operations;
