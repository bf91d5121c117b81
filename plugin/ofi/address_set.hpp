#pragma once

#include <rdma/fi_collective.h>

#include <mutex>
#include <vector>

#include "plugin/ofi/address_vector.hpp"

namespace weft::ofi {

/// An ordered list of an address vector's entries: the members of a group to be joined.
class AddressSet : public fid_av_set {
 public:
  using Handle = fid_av_set;

  AddressSet(AddressVector& vector, void* context);

  int fill(const fi_av_set_attr& attributes);
  const AddressVector& vector() const { return *vector_; }
  std::vector<fi_addr_t> members() const;

 private:
  /// Keeps the members that are in `other`, or those that are not.
  int filter(const fid_av_set* other, bool keep_shared);

  int unite(const fid_av_set* other);
  int intersect(const fid_av_set* other) { return filter(other, true); }
  int subtract(const fid_av_set* other) { return filter(other, false); }
  int insert(fi_addr_t address);
  int remove(fi_addr_t address);
  int collective_address(fi_addr_t* address);

  Use<AddressVector> vector_;
  mutable std::mutex mutex_;
  std::vector<fi_addr_t> members_;
};

}  // namespace weft::ofi
