// libfabric counts elements and the core counts bytes. Every form of every atomic call is first
// written as the most general one.
#include <algorithm>
#include <span>

#include "plugin/ofi/endpoint.hpp"
#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {
namespace {

using std::size_t;
using std::uint64_t;
using Elements = std::span<const fi_ioc>;

// The core numbers types and operations as libfabric does.
static_assert(static_cast<int>(AtomicType::complex32) == FI_FLOAT_COMPLEX &&
              static_cast<int>(AtomicType::uint128) == FI_UINT128);
static_assert(static_cast<int>(AtomicOperation::read) == FI_ATOMIC_READ &&
              static_cast<int>(AtomicOperation::masked_swap) == FI_MSWAP);

/// libfabric's three families of calls, by the flags that fi_query_atomic has for them.
enum class Family : uint64_t { plain = 0, fetch = FI_FETCH_ATOMIC, compare = FI_COMPARE_ATOMIC };

/// Bytes in one element, or 0 if the family has no such atomic.
size_t element_size(Family family, fi_datatype type, fi_op operation) {
  if (type > FI_UINT128 || operation > FI_MSWAP) return 0;
  const auto own = static_cast<AtomicOperation>(operation);
  if (compares(own) != (family == Family::compare)) return 0;
  if (own == AtomicOperation::read && family != Family::fetch) return 0;
  return atomic_element_size(own, static_cast<AtomicType>(type));
}

/// Saturates, so that the core refuses a count that would overflow.
size_t bytes_in(size_t count, size_t size) { return std::min(count, max_atomic_size + 1) * size; }

class ByteSegments {
 public:
  ByteSegments(Elements elements, size_t size) : count_(elements.size()) {
    std::ranges::transform(elements, segments_.begin(), [size](const fi_ioc& each) {
      return iovec{each.addr, bytes_in(each.count, size)};
    });
  }
  Segments get() const { return {segments_.data(), count_}; }

 private:
  std::array<iovec, max_segments> segments_{};
  size_t count_;
};

struct AtomicCall {
  Family family;
  fi_msg_atomic message;
  Elements comparands = {};
  Elements results = {};
};

ssize_t start_atomic(fid_ep* handle, const AtomicCall& call, Flags flags) {
  const fi_msg_atomic& message = call.message;
  const size_t size = element_size(call.family, message.datatype, message.op);
  if (size == 0) return -FI_EOPNOTSUPP;
  const Elements operands(message.msg_iov, message.op == FI_ATOMIC_READ ? 0 : message.iov_count);
  if (std::max({operands.size(), call.comparands.size(), call.results.size(),
                message.rma_iov_count}) > max_segments) {
    return -FI_EINVAL;
  }
  std::array<RemoteRange, max_segments> ranges;
  std::transform(message.rma_iov, message.rma_iov + message.rma_iov_count, ranges.begin(),
                 [size](const fi_rma_ioc& range) {
                   return RemoteRange{range.addr, bytes_in(range.count, size), range.key};
                 });
  return object_of<Endpoint>(handle).post(
      &Endpoint::update, Atomic{.peer = message.addr,
                                .operation = static_cast<AtomicOperation>(message.op),
                                .type = static_cast<AtomicType>(message.datatype),
                                .operands = ByteSegments(operands, size).get(),
                                .comparands = ByteSegments(call.comparands, size).get(),
                                .results = ByteSegments(call.results, size).get(),
                                .ranges = {ranges.data(), message.rma_iov_count},
                                .data = message.data,
                                .context = message.context,
                                .flags = flags});
}

ssize_t start_with_flags(fid_ep* handle, const AtomicCall& call, uint64_t flags) {
  if ((flags & unsupported_flags) != 0) return -FI_EBADFLAGS;
  return start_atomic(handle, call, object_of<Endpoint>(handle).transmit_flags(flags));
}

/// What the calls that name one remote address have in common.
struct AtomicTarget {
  fi_addr_t peer;
  uint64_t address;
  uint64_t key;
  fi_datatype type;
  fi_op operation;
  void* context;
  bool inject = false;
};

ssize_t start_at(fid_ep* handle, Family family, const AtomicTarget& target, Elements operands,
                 Elements comparands = {}, Elements results = {}) {
  fi_rma_ioc range{.addr = target.address, .key = target.key};
  for (const fi_ioc& each : target.operation == FI_ATOMIC_READ ? results : operands) {
    range.count += each.count;
  }
  const fi_msg_atomic message{operands.data(), nullptr,          operands.size(),
                              target.peer,     &range,           1,
                              target.type,     target.operation, target.context};
  const Flags flags =
      target.inject ? Flags::inject : object_of<Endpoint>(handle).default_flags(Operation::atomic);
  return start_atomic(handle, {family, message, comparands, results}, flags);
}

std::array<fi_ioc, 1> elements_of(const void* buffer, size_t count) {
  return {{{const_cast<void*>(buffer), count}}};
}

// In these, `target` is the peer, address, key, type, operation and context.

template <typename... Target>
ssize_t plain_buffer(fid_ep* handle, const void* operands, size_t count, void*,
                     Target... target) noexcept {
  return start_at(handle, Family::plain, {target...}, elements_of(operands, count));
}

template <typename... Target>
ssize_t plain_segments(fid_ep* handle, const fi_ioc* operands, void**, size_t count,
                       Target... target) noexcept {
  return start_at(handle, Family::plain, {target...}, {operands, count});
}

template <typename... Target>
ssize_t plain_inject(fid_ep* handle, const void* operands, size_t count,
                     Target... target) noexcept {
  return start_at(handle, Family::plain, {target..., nullptr, true}, elements_of(operands, count));
}

template <typename... Target>
ssize_t fetch_buffer(fid_ep* handle, const void* operands, size_t count, void*, void* results,
                     void*, Target... target) noexcept {
  return start_at(handle, Family::fetch, {target...}, elements_of(operands, count), {},
                  elements_of(results, count));
}

template <typename... Target>
ssize_t fetch_segments(fid_ep* handle, const fi_ioc* operands, void**, size_t count,
                       fi_ioc* results, void**, size_t result_count, Target... target) noexcept {
  return start_at(handle, Family::fetch, {target...}, {operands, count}, {},
                  {results, result_count});
}

template <typename... Target>
ssize_t compare_buffer(fid_ep* handle, const void* operands, size_t count, void*,
                       const void* comparands, void*, void* results, void*,
                       Target... target) noexcept {
  return start_at(handle, Family::compare, {target...}, elements_of(operands, count),
                  elements_of(comparands, count), elements_of(results, count));
}

template <typename... Target>
ssize_t compare_segments(fid_ep* handle, const fi_ioc* operands, void**, size_t count,
                         const fi_ioc* comparands, void**, size_t comparand_count, fi_ioc* results,
                         void**, size_t result_count, Target... target) noexcept {
  return start_at(handle, Family::compare, {target...}, {operands, count},
                  {comparands, comparand_count}, {results, result_count});
}

ssize_t plain_message(fid_ep* handle, const fi_msg_atomic* message, uint64_t flags) noexcept {
  return start_with_flags(handle, {Family::plain, *message}, flags);
}

ssize_t fetch_message(fid_ep* handle, const fi_msg_atomic* message, fi_ioc* results, void**,
                      size_t result_count, uint64_t flags) noexcept {
  return start_with_flags(handle, {Family::fetch, *message, {}, {results, result_count}}, flags);
}

ssize_t compare_message(fid_ep* handle, const fi_msg_atomic* message, const fi_ioc* comparands,
                        void**, size_t comparand_count, fi_ioc* results, void**,
                        size_t result_count, uint64_t flags) noexcept {
  return start_with_flags(
      handle, {Family::compare, *message, {comparands, comparand_count}, {results, result_count}},
      flags);
}

template <Family family>
int is_valid_atomic(fid_ep*, fi_datatype type, fi_op operation, size_t* count) noexcept {
  fi_atomic_attr attributes{};
  const int code =
      query_atomic(nullptr, type, operation, &attributes, static_cast<uint64_t>(family));
  if (code == 0 && count != nullptr) *count = attributes.count;
  return code;
}

}  // namespace

std::size_t datatype_size(fi_datatype type) noexcept {
  return element_size(Family::plain, type, FI_ATOMIC_WRITE);
}

int query_atomic(fid_domain*, fi_datatype type, fi_op operation, fi_atomic_attr* attributes,
                 std::uint64_t flags) noexcept {
  if (flags == FI_TAGGED) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  const size_t size = element_size(static_cast<Family>(flags), type, operation);
  if (size == 0) return -FI_EOPNOTSUPP;
  if (attributes != nullptr) *attributes = {.count = max_atomic_size / size, .size = size};
  return 0;
}

fi_ops_atomic* atomic_calls() {
  static fi_ops_atomic table{.size = sizeof table,
                             .write = plain_buffer,
                             .writev = plain_segments,
                             .writemsg = plain_message,
                             .inject = plain_inject,
                             .readwrite = fetch_buffer,
                             .readwritev = fetch_segments,
                             .readwritemsg = fetch_message,
                             .compwrite = compare_buffer,
                             .compwritev = compare_segments,
                             .compwritemsg = compare_message,
                             .writevalid = is_valid_atomic<Family::plain>,
                             .readwritevalid = is_valid_atomic<Family::fetch>,
                             .compwritevalid = is_valid_atomic<Family::compare>};
  return &table;
}

}  // namespace weft::ofi
