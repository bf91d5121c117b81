// SPDX-License-Identifier: MIT OR GPL-2.0
// Queues that the kernel shares with the provider: a header, then a power of two of slots.
#include <linux/vmalloc.h>

#include "simib.h"

int ring_create(struct ring* ring, u32* depth, u32 entry_size, struct mminfo* mapping) {
  const u32 slots = roundup_pow_of_two(*depth + 1);

  ring->slot_shift = order_base_2(entry_size);
  ring->index_mask = *depth = slots - 1;
  mapping->size = PAGE_ALIGN(sizeof(*ring->shared) + ((size_t)slots << ring->slot_shift));
  ring->shared = vmalloc_user(mapping->size);
  if (!ring->shared) return -ENOMEM;
  ring->shared->log2_elem_size = ring->slot_shift;
  ring->shared->index_mask = ring->index_mask;
  ring->id = add_object(&fabric.rings, ring, 1);
  mapping->offset = (u64)ring->id << PAGE_SHIFT;
  if (ring->id > 0) return 0;
  ring_free(ring);
  return -ENOMEM;
}

void ring_free(struct ring* ring) {
  if (ring->id > 0) remove_object(&fabric.rings, ring->id);
  vfree(ring->shared);
  *ring = (struct ring){};
}

u32 ring_count(const struct ring* ring) {
  const u32 produced = smp_load_acquire(&ring->shared->producer_index);

  return (produced - smp_load_acquire(&ring->shared->consumer_index)) & ring->index_mask;
}

static void* ring_slot(const struct ring* ring, u32 index) {
  return ring->shared->data + ((size_t)(index & ring->index_mask) << ring->slot_shift);
}

void* ring_front(const struct ring* ring) {
  return ring->shared && ring_count(ring) ? ring_slot(ring, ring->shared->consumer_index) : NULL;
}

void* ring_back(const struct ring* ring) {
  return ring_count(ring) < ring->index_mask ? ring_slot(ring, ring->shared->producer_index) : NULL;
}

void ring_pop(struct ring* ring) {
  u32* index = &ring->shared->consumer_index;

  smp_store_release(index, (*index + 1) & ring->index_mask);
}

void ring_push(struct ring* ring) {
  u32* index = &ring->shared->producer_index;

  smp_store_release(index, (*index + 1) & ring->index_mask);
}

static int map_ring(struct ib_ucontext* context, struct vm_area_struct* area) {
  const unsigned long interrupts = lock_fabric();
  const struct ring* ring = idr_find(&fabric.rings, area->vm_pgoff);

  unlock_fabric(interrupts);
  return ring ? remap_vmalloc_range(area, ring->shared, 0) : -EINVAL;
}

const struct ib_device_ops ring_operations = {.mmap = map_ring};
