// SPDX-License-Identifier: MIT OR GPL-2.0
// Memory regions, and copying to and from them.
#include <rdma/ib_umem.h>

#include "simib.h"

enum { KEY_SHIFT = 8 };

struct region {
  struct ib_mr ib;
  struct ib_umem* pinned;  ///< Null for the kernel's region, whose addresses are virtual ones.
  struct page** pages;
  u64 first_address;
  u64 length;
  u32 page_offset;
  int access;
};

static void copy_either_way(void* memory, u8* bytes, u32 length, int access) {
  if (access & (IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE)) {
    memcpy(memory, bytes, length);
  } else {
    memcpy(bytes, memory, length);
  }
}

int copy_region(struct ib_pd* domain, u32 key, u64 address, u8* bytes, u32 length, int access) {
  const struct region* region = idr_find(&fabric.regions, key >> KEY_SHIFT);
  u64 offset;

  if (!region || region->ib.pd != domain || region->ib.lkey != key) return -EACCES;
  if (!region->pinned) {
    copy_either_way((void*)address, bytes, length, access);
    return 0;
  }
  offset = address - region->first_address;
  if ((region->access & access) != access || offset > region->length ||
      length > region->length - offset) {
    return -EACCES;
  }
  for (offset += region->page_offset; length;) {
    const u32 part = min_t(u32, length, PAGE_SIZE - offset_in_page(offset));

    copy_either_way(page_address(region->pages[offset >> PAGE_SHIFT]) + offset_in_page(offset),
                    bytes, part, access);
    offset += part;
    bytes += part;
    length -= part;
  }
  return 0;
}

int copy_segments(struct ib_pd* domain, const struct rxe_dma_info* segments, u32 offset,
                  void* bytes, u32 length, int access) {
  for (u32 index = 0; length && index < min_t(u32, segments->num_sge, MAX_SEGMENTS); ++index) {
    const struct rxe_sge* segment = &segments->sge[index];
    u32 part;

    if (offset >= segment->length) {
      offset -= segment->length;
      continue;
    }
    part = min(length, segment->length - offset);
    if (copy_region(domain, segment->lkey, segment->addr + offset, bytes, part, access)) {
      return -EACCES;
    }
    bytes += part;
    length -= part;
    offset = 0;
  }
  return length ? -EMSGSIZE : 0;
}

void store_segments(struct rxe_dma_info* segments, const struct ib_sge* list, int count) {
  segments->num_sge = count;
  segments->length = 0;
  for (int index = 0; index < count; ++index) {
    segments->sge[index] = (struct rxe_sge){list[index].addr, list[index].length, list[index].lkey};
    segments->length += list[index].length;
  }
}

static void free_region(struct region* region) {
  ib_umem_release(region->pinned);
  kvfree(region->pages);
  kfree(region);
}

static struct ib_mr* publish_region(struct region* region) {
  const int id = add_object(&fabric.regions, region, 1);

  if (id < 0) {
    free_region(region);
    return ERR_PTR(id);
  }
  region->ib.lkey = region->ib.rkey = id << KEY_SHIFT;
  return &region->ib;
}

static struct ib_mr* register_kernel_memory(struct ib_pd* domain, int access) {
  struct region* region = kzalloc(sizeof(*region), GFP_KERNEL);

  return region ? publish_region(region) : ERR_PTR(-ENOMEM);
}

static struct ib_mr* register_user_memory(struct ib_pd* domain, u64 start, u64 length,
                                          u64 first_address, int access, struct ib_udata* user) {
  struct ib_umem* pinned = ib_umem_get(domain->device, start, length, access);
  struct sg_page_iter page;
  struct region* region;
  struct page** pages;

  if (IS_ERR(pinned)) return ERR_CAST(pinned);
  pages = kvcalloc(ib_umem_num_pages(pinned), sizeof(*pages), GFP_KERNEL);
  region = pages ? kmalloc(sizeof(*region), GFP_KERNEL) : NULL;
  if (!region) {
    kvfree(pages);
    ib_umem_release(pinned);
    return ERR_PTR(-ENOMEM);
  }
  *region = (struct region){.pinned = pinned,
                            .pages = pages,
                            .first_address = first_address,
                            .length = length,
                            .page_offset = offset_in_page(start),
                            .access = access};
  for_each_sgtable_page(&pinned->sgt_append.sgt, &page, 0) { *pages++ = sg_page_iter_page(&page); }
  return publish_region(region);
}

static int deregister_memory(struct ib_mr* region, struct ib_udata* user) {
  remove_object(&fabric.regions, region->lkey >> KEY_SHIFT);
  free_region(OWNER(region, region));
  return 0;
}

const struct ib_device_ops memory_operations = {.get_dma_mr = register_kernel_memory,
                                                .reg_user_mr = register_user_memory,
                                                .dereg_mr = deregister_memory};
