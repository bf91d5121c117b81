// Reads and writes of a peer's memory.
#include <algorithm>

#include "plugin/ofi/endpoint.hpp"
#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {
namespace {

using std::size_t;
using std::uint64_t;

template <Operation operation>
struct RemoteAccess {
  static constexpr auto start = operation == Operation::read ? &Endpoint::read : &Endpoint::write;

  static Flags defaults(fid_ep* handle) {
    return object_of<Endpoint>(handle).default_flags(operation);
  }

  /// Starts `access` on the one range that begins at `address` and is as long as its segments.
  static ssize_t on_range(fid_ep* handle, Access access, uint64_t address, uint64_t key) {
    RemoteRange range{.address = address, .key = key};
    for (const iovec& segment : access.segments) range.size += segment.iov_len;
    access.ranges = {&range, 1};
    return object_of<Endpoint>(handle).post(start, access);
  }

  static ssize_t segments(fid_ep* handle, const iovec* local, void**, size_t count, fi_addr_t peer,
                          uint64_t address, uint64_t key, void* context) noexcept {
    return on_range(handle, {peer, {local, count}, {}, 0, context, defaults(handle)}, address, key);
  }

  template <typename Buffer>
  static ssize_t buffer(fid_ep* handle, Buffer* local, size_t size, void*, fi_addr_t peer,
                        uint64_t address, uint64_t key, void* context) noexcept {
    const iovec segment = segment_of(local, size);
    return segments(handle, &segment, nullptr, 1, peer, address, key, context);
  }

  static ssize_t message(fid_ep* handle, const fi_msg_rma* request, uint64_t flags) noexcept {
    if ((flags & unsupported_flags) != 0) return -FI_EBADFLAGS;
    if (request->rma_iov_count > max_segments) return -FI_EINVAL;
    std::array<RemoteRange, max_segments> ranges;
    std::transform(request->rma_iov, request->rma_iov + request->rma_iov_count, ranges.begin(),
                   [](const fi_rma_iov& range) {
                     return RemoteRange{range.addr, range.len, range.key};
                   });
    auto& endpoint = object_of<Endpoint>(handle);
    if (operation == Operation::read) flags &= FI_COMPLETION;
    return endpoint.post(start, Access{request->addr,
                                       {request->msg_iov, request->iov_count},
                                       {ranges.data(), request->rma_iov_count},
                                       request->data,
                                       request->context,
                                       endpoint.transmit_flags(flags)});
  }
};

using Reads = RemoteAccess<Operation::read>;
using Writes = RemoteAccess<Operation::write>;

ssize_t write_data(fid_ep* handle, const void* buffer, size_t size, void*, uint64_t data,
                   fi_addr_t peer, uint64_t address, uint64_t key, void* context) noexcept {
  const iovec segment = segment_of(buffer, size);
  const Flags flags = Writes::defaults(handle) | Flags::has_data;
  return Writes::on_range(handle, {peer, {&segment, 1}, {}, data, context, flags}, address, key);
}

template <Flags flags>
ssize_t inject_write_data(fid_ep* handle, const void* buffer, size_t size, uint64_t data,
                          fi_addr_t peer, uint64_t address, uint64_t key) noexcept {
  const iovec segment = segment_of(buffer, size);
  return Writes::on_range(handle, {peer, {&segment, 1}, {}, data, nullptr, flags}, address, key);
}

ssize_t inject_write(fid_ep* handle, const void* buffer, size_t size, fi_addr_t peer,
                     uint64_t address, uint64_t key) noexcept {
  return inject_write_data<Flags::inject>(handle, buffer, size, 0, peer, address, key);
}

}  // namespace

fi_ops_rma* access_calls() {
  static fi_ops_rma table{.size = sizeof table,
                          .read = Reads::buffer,
                          .readv = Reads::segments,
                          .readmsg = Reads::message,
                          .write = Writes::buffer,
                          .writev = Writes::segments,
                          .writemsg = Writes::message,
                          .inject = inject_write,
                          .writedata = write_data,
                          .injectdata = inject_write_data<Flags::inject | Flags::has_data>};
  return &table;
}

}  // namespace weft::ofi
