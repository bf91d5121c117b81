// Registering only tells the core what peers may touch. It pins memory itself when it needs to, so
// descriptors are never looked at.
#include <optional>

#include "plugin/ofi/counter.hpp"
#include "plugin/ofi/domain.hpp"

namespace weft::ofi {
namespace {

class MemoryRegion : public fid_mr {
 public:
  using Handle = fid_mr;

  explicit MemoryRegion(const fi_mr_attr& attributes)
      : fid_mr{identity<MemoryRegion>(FI_CLASS_MR, attributes.context), this,
               attributes.requested_key} {}
  MemoryRegion(const MemoryRegion&) = delete;
  MemoryRegion& operator=(const MemoryRegion&) = delete;
  ~MemoryRegion() {
    if (table_) static_cast<void>(table_->withdraw(key));
  }

  int expose(const std::shared_ptr<RegionTable>& table, const RegionOptions& options,
             Pinning pinning) {
    const Result<RegionKey> exposed = table->expose(options);
    if (!exposed) {
      return exposed.error().status == Status::in_use ? -FI_ENOKEY : report(exposed.error());
    }
    key = *exposed;
    table_ = table;
    const Result<> pinned = table->pin(key, pinning);
    return pinned ? 0 : report(pinned.error());
  }

  /// A region is open to all of the domain's endpoints, and enabled, from the start.
  int bind(struct fid* object, std::uint64_t flags) {
    if (object->fclass == FI_CLASS_EP) return 0;
    if (object->fclass != FI_CLASS_CNTR || counter_ || !table_) return -FI_EINVAL;
    if (flags != FI_REMOTE_WRITE) return -FI_EBADFLAGS;
    auto& counter = object_of<Counter>(object);
    if (&counter.domain().regions() != table_.get()) return -FI_EDOMAIN;
    counter.domain().region_counters().add(counter);
    counter_ = Use(counter);
    const Result<> counted = table_->count_writes(key, &counter.counts());
    return counted ? 0 : report(counted.error());
  }
  int control(int command, void*) { return command == FI_ENABLE ? 0 : -FI_ENOSYS; }

 private:
  std::shared_ptr<RegionTable> table_;
  Use<Counter> counter_;
};

RegionOptions region_options(const fi_mr_attr& attributes, int mode) {
  const iovec memory = attributes.iov_count != 0 ? *attributes.mr_iov : iovec{};
  RegionOptions options{.start = memory.iov_base,
                        .size = memory.iov_len,
                        .remote_read = (attributes.access & FI_REMOTE_READ) != 0,
                        .remote_write = (attributes.access & FI_REMOTE_WRITE) != 0};
  if ((mode & FI_MR_VIRT_ADDR) == 0) options.remote_base = attributes.offset;
  if ((mode & FI_MR_PROV_KEY) == 0) options.key = attributes.requested_key;
  return options;
}

}  // namespace

int Domain::register_buffer(const void* buffer, std::size_t size, std::uint64_t access,
                            std::uint64_t offset, std::uint64_t key, std::uint64_t flags,
                            fid_mr** region, void* context) {
  const iovec segment{const_cast<void*>(buffer), size};
  return register_segments(&segment, 1, access, offset, key, flags, region, context);
}

int Domain::register_segments(const iovec* segments, std::size_t count, std::uint64_t access,
                              std::uint64_t offset, std::uint64_t key, std::uint64_t flags,
                              fid_mr** region, void* context) {
  const fi_mr_attr attributes{segments, count, access, offset, key, context};
  return register_region(&attributes, flags, region);
}

// Without FI_HMEM, libfabric says that `iface` is ignored, and older callers have no such field.
int Domain::register_region(const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** region) {
  if (attributes == nullptr || attributes->iov_count > 1) return -FI_EINVAL;
  if ((flags & ~FI_RMA_EVENT) != 0) return -FI_EBADFLAGS;
  auto registered = std::make_unique<MemoryRegion>(*attributes);
  const RegionOptions options = region_options(*attributes, region_mode_);
  // The key asked for a region that only its owner uses need not be unique.
  if (options.remote_read || options.remote_write || !options.key) {
    // Without FI_MR_ALLOCATED, other pages may come to lie behind a region's addresses. An MPI
    // library also registers buffers for one message, which pinning would only slow down.
    const bool keeps_its_pages = (region_mode_ & FI_MR_ALLOCATED) != 0;
    const Pinning pinning = keeps_its_pages ? Pinning::when_reused : Pinning::never;
    if (const int code = registered->expose(regions_, options, pinning)) return code;
  }
  if (reports_registrations_) {
    events_->announce(FI_MR_COMPLETE, {&registered->fid, attributes->context});
  }
  return hand_over(std::move(registered), region);
}

}  // namespace weft::ofi
