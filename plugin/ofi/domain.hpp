#pragma once

#include <rdma/fi_domain.h>

#include <memory>

#include "plugin/ofi/event_queue.hpp"
#include "plugin/ofi/fabric.hpp"
#include "plugin/ofi/region_counters.hpp"
#include "weft/memory.hpp"

namespace weft::ofi {

class Domain : public fid_domain, public Shared {
 public:
  using Handle = fid_domain;

  Domain(Fabric& fabric, const fi_info& info, void* context);

  int bind(struct fid* object, std::uint64_t flags);

  /// Whether calls on the domain's objects may overlap.
  bool is_thread_safe() const { return thread_safe_; }
  std::uint64_t capabilities() const { return capabilities_; }
  std::uint32_t address_format() const { return address_format_; }
  RegionTable& regions() const { return *regions_; }
  RegionCounters& region_counters() { return region_counters_; }
  /// Where events go that have no queue of their own; may be null.
  EventQueue* events() const { return events_.get(); }

 private:
  int open_address_vector(fi_av_attr* attributes, fid_av** vector, void* context);
  int open_completion_queue(fi_cq_attr* attributes, fid_cq** queue, void* context);
  int open_counter(fi_cntr_attr* attributes, fid_cntr** counter, void* context);
  int open_endpoint(fi_info* info, fid_ep** endpoint, void* context);
  int open_poll_set(fi_poll_attr* attributes, fid_poll** set);

  // In memory_region.cpp.
  int register_buffer(const void* buffer, std::size_t size, std::uint64_t access,
                      std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** region,
                      void* context);
  int register_segments(const iovec* segments, std::size_t count, std::uint64_t access,
                        std::uint64_t offset, std::uint64_t key, std::uint64_t flags,
                        fid_mr** region, void* context);
  int register_region(const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** region);

  Use<Fabric> fabric_;
  Use<EventQueue> events_;
  bool reports_registrations_ = false;
  bool thread_safe_;
  int region_mode_;
  std::uint64_t capabilities_;
  std::uint32_t address_format_;
  RegionCounters region_counters_;
  // Shared with the regions: MPI programs leave windows open, and the MPI then closes the domain.
  std::shared_ptr<RegionTable> regions_ = std::make_shared<RegionTable>();
};

}  // namespace weft::ofi
