// The tables of data transfer calls.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_tagged.h>
#include <sys/uio.h>

#include <cstddef>

namespace weft::ofi {

enum class CallKind {
  general,
  /// For an enabled reliable endpoint with Weft's own addresses: nothing is checked or translated
  /// on the way to the core.
  direct,
  /// The same, while tagged calls by default ask for a completion and nothing else.
  plain,
};

fi_ops_msg* message_calls(CallKind calls);
fi_ops_tagged* tagged_calls(CallKind calls);
fi_ops_rma* access_calls();
fi_ops_atomic* atomic_calls();
fi_ops_collective* collective_calls();

int query_atomic(fid_domain* domain, fi_datatype type, fi_op operation, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept;
int query_collective(fid_domain* domain, fi_collective_op operation, fi_collective_attr* attributes,
                     std::uint64_t flags) noexcept;

/// Bytes in one element, or 0 for no type.
std::size_t datatype_size(fi_datatype type) noexcept;

inline iovec segment_of(const void* buffer, std::size_t size) {
  return {const_cast<void*>(buffer), size};
}

}  // namespace weft::ofi
