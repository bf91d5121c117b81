// Puts and gets. Mapped memory is copied at once. Otherwise long pieces are read or written one by
// one, which needs nothing of the target, and short ones go to it in batches.
#include "plugin/ompi/osc/put_get.hpp"

#include <cstring>

#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/osc/batcher.hpp"

namespace weft::ompi {
namespace {

/// Below this, a piece costs less as part of a batch than as an operation of its own.
constexpr std::size_t least_single_piece = 4096;

template <Operation operation, typename Poster>
[[gnu::always_inline]] inline void post_piece(Poster& poster, const Target& target,
                                              std::byte* packed, const RemoteBuffer::Piece& piece) {
  const iovec local{packed + piece.offset, piece.size};
  const RemoteRange range{piece.address, piece.size, target.part().memory};
  constexpr auto start = operation == Operation::write ? &Endpoint::write : &Endpoint::read;
  poster.post([&](PeerId peer, void* context) {
    return (Process::get().endpoint().*
            start)({peer, {&local, 1}, {&range, 1}, 0, context, window_flags});
  });
}

template <Operation operation>
void post_pieces(Transfer& transfer, const RemoteBuffer& remote, std::span<std::byte> packed) {
  const bool is_put = operation == Operation::write;
  Batcher batcher(transfer,
                  {is_put ? AtomicOperation::write : AtomicOperation::read, AtomicType::uint8,
                   is_put ? packed.data() : nullptr, is_put ? nullptr : packed.data()});
  remote.for_each_piece(packed.size(), [&](const RemoteBuffer::Piece& piece) {
    if (piece.size < std::min(least_single_piece, packed.size())) return batcher.add(piece);
    post_piece<operation>(transfer, remote.target(), packed.data(), piece);
  });
  batcher.finish();
}

/// The C library copies more than a core's cache holds in another way, which is a quarter slower
/// when the lines are in the shared cache.
[[gnu::always_inline]] inline void copy_in_parts(std::byte* to, const std::byte* from,
                                                 std::size_t size) {
  constexpr std::size_t longest_part = 128 << 10;
  for (; size > longest_part; size -= longest_part, to += longest_part, from += longest_part) {
    std::memmove(to, from, longest_part);
  }
  std::memmove(to, from, size);
}

void copy_between(const Buffer& from, const Buffer& to, std::size_t size) {
  if (from.packer() == nullptr) return to.unpack({from.start(), size});
  if (to.packer() == nullptr) return from.pack({to.start(), size});
  constexpr std::size_t longest_part = 32 << 10;
  std::vector<std::byte> packed(std::min(size, longest_part));
  for (std::size_t offset = 0; offset != size;) {
    const std::span part(packed.data(), std::min(packed.size(), size - offset));
    from.packer()->pack(offset, part);
    to.packer()->unpack(offset, part);
    offset += part.size();
  }
}

/// The shortest path, for a call with no gaps on either side. False if it needs a Transfer.
template <Operation operation>
[[gnu::always_inline]] inline bool move_contiguous(const RemoteBuffer& remote,
                                                   std::span<std::byte> local,
                                                   MPI_Request* request) {
  Target& target = remote.target();
  if (!target.is_mapped() && !local.empty()) {
    if (request != nullptr) return false;
    post_piece<operation>(target, target, local.data(), {remote.start(), 0, local.size()});
    return true;
  }
  if (request != nullptr) *request = weft_host_completed_request();
  if (local.empty()) return true;
  std::byte* const place = target.place_of(remote.start());
  if constexpr (operation == Operation::write) {
    copy_in_parts(place, local.data(), local.size());
  } else {
    copy_in_parts(local.data(), place, local.size());
  }
  return true;
}

}  // namespace

[[gnu::noinline]] void put(const Buffer& from, const RemoteBuffer& remote, MPI_Request* request) {
  if (remote.target().is_mapped()) {
    copy_between(from, remote.mapped(), from.size());
    if (request != nullptr) *request = weft_host_completed_request();
    return;
  }
  Transfer::run(remote, request, [&](Transfer& transfer) {
    post_pieces<Operation::write>(transfer, remote, {transfer.source(from), from.size()});
  });
}

[[gnu::noinline]] void get(Buffer into, const RemoteBuffer& remote, MPI_Request* request) {
  if (remote.target().is_mapped()) {
    copy_between(remote.mapped(), into, remote.size());
    if (request != nullptr) *request = weft_host_completed_request();
    return;
  }
  Transfer::run(remote, request, [&](Transfer& transfer) {
    post_pieces<Operation::read>(transfer, remote,
                                 {transfer.sink(std::move(into), remote.size()), remote.size()});
  });
}

}  // namespace weft::ompi

using namespace weft::ompi;

int weft_osc_put(const void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
                 int target_count, MPI_Datatype target_type, MPI_Win window,
                 MPI_Request* request) noexcept {
  return code_of([&] {
    const RemoteBuffer remote(Window::of(window), rank, displacement, target_count, target_type);
    const std::size_t size = count * weft_host_type_size(type);
    if (size > remote.size()) throw MpiError{MPI_ERR_TRUNCATE};
    if (!weft_host_is_contiguous(type, count) || !remote.is_contiguous() ||
        !move_contiguous<weft::Operation::write>(remote, {Buffer::first_byte(origin, type), size},
                                                 request)) {
      put(Buffer(origin, count, type), remote, request);
    }
  });
}

int weft_osc_get(void* origin, int count, MPI_Datatype type, int rank, MPI_Aint displacement,
                 int target_count, MPI_Datatype target_type, MPI_Win window,
                 MPI_Request* request) noexcept {
  return code_of([&] {
    const RemoteBuffer remote(Window::of(window), rank, displacement, target_count, target_type);
    if (remote.size() > count * weft_host_type_size(type)) throw MpiError{MPI_ERR_TRUNCATE};
    if (!weft_host_is_contiguous(type, count) || !remote.is_contiguous() ||
        !move_contiguous<weft::Operation::read>(
            remote, {Buffer::first_byte(origin, type), remote.size()}, request)) {
      get(Buffer(origin, count, type), remote, request);
    }
  });
}
