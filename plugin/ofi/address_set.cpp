#include "plugin/ofi/address_set.hpp"

#include <algorithm>
#include <set>

namespace weft::ofi {

AddressSet::AddressSet(AddressVector& vector, void* context)
    : fid_av_set{identity<AddressSet>(FI_CLASS_AV_SET, context)}, vector_(vector) {
  static fi_ops_av_set operations{.size = sizeof operations,
                                  .set_union = call<&AddressSet::unite>,
                                  .intersect = call<&AddressSet::intersect>,
                                  .diff = call<&AddressSet::subtract>,
                                  .insert = call<&AddressSet::insert>,
                                  .remove = call<&AddressSet::remove>,
                                  .addr = call<&AddressSet::collective_address>};
  ops = &operations;
}

int AddressSet::fill(const fi_av_set_attr& attributes) {
  if ((attributes.flags & ~(FI_UNIVERSE | FI_BROADCAST_SET)) != 0) return -FI_EBADFLAGS;
  const fi_addr_t extent = vector_->extent();
  if ((attributes.flags & FI_UNIVERSE) != 0) {
    for (fi_addr_t address = 0; address != extent; ++address) {
      if (vector_->contains(address)) members_.push_back(address);
    }
    return 0;
  }
  const fi_addr_t first = attributes.start_addr;
  const fi_addr_t last = attributes.end_addr;
  if (first == FI_ADDR_NOTAVAIL && last == FI_ADDR_NOTAVAIL) return 0;
  if (first > last || last >= extent || attributes.stride == 0) return -FI_EINVAL;
  for (fi_addr_t step = 0; step <= (last - first) / attributes.stride; ++step) {
    members_.push_back(first + step * attributes.stride);
    if (!vector_->contains(members_.back())) return -FI_EINVAL;
  }
  return 0;
}

std::vector<fi_addr_t> AddressSet::members() const {
  const std::lock_guard lock(mutex_);
  return members_;
}

int AddressSet::filter(const fid_av_set* other, bool keep_shared) {
  const AddressSet& source = object_of<AddressSet>(other);
  if (&source.vector() != &vector()) return -FI_EINVAL;
  std::vector<fi_addr_t> theirs = source.members();
  std::ranges::sort(theirs);
  const std::lock_guard lock(mutex_);
  std::erase_if(members_, [&](fi_addr_t member) {
    return std::ranges::binary_search(theirs, member) != keep_shared;
  });
  return 0;
}

int AddressSet::unite(const fid_av_set* other) {
  const AddressSet& source = object_of<AddressSet>(other);
  if (&source.vector() != &vector()) return -FI_EINVAL;
  const std::vector<fi_addr_t> theirs = source.members();
  const std::lock_guard lock(mutex_);
  const std::set<fi_addr_t> own(members_.begin(), members_.end());
  for (const fi_addr_t member : theirs) {
    if (!own.contains(member)) members_.push_back(member);
  }
  return 0;
}

int AddressSet::insert(fi_addr_t address) {
  const std::lock_guard lock(mutex_);
  if (!vector_->contains(address) || std::ranges::count(members_, address) != 0) return -FI_EINVAL;
  members_.push_back(address);
  return 0;
}

int AddressSet::remove(fi_addr_t address) {
  const std::lock_guard lock(mutex_);
  return std::erase(members_, address) != 0 ? 0 : -FI_EINVAL;
}

// It is only ever handed back to fi_join_collective, where the set alone says who joins.
int AddressSet::collective_address(fi_addr_t* address) {
  *address = reinterpret_cast<std::uintptr_t>(this);
  return 0;
}

}  // namespace weft::ofi
