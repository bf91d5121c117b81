#include "plugin/ompi/osc/remote_buffer.hpp"

#include <array>

#include "plugin/ompi/buffer.hpp"
#include "plugin/ompi/error.hpp"

namespace weft::ompi {
namespace {

/// Visits a type's pieces as offsets and sizes, until `visit` gives false.
template <typename Visit>
void for_each_piece(std::size_t count, MPI_Datatype type, Visit visit) {
  if (weft_host_is_contiguous(type, count)) {
    visit(weft_host_true_lower_bound(type), count * weft_host_type_size(type));
    return;
  }
  const Convertor convertor(nullptr, count, type, Direction::sending);
  std::array<iovec, 64> pieces{};
  for (bool ended = false; !ended;) {
    std::uint32_t found = pieces.size();
    ended = weft_host_list_pieces(convertor.get(), pieces.data(), &found);
    for (const iovec& piece : std::span(pieces.data(), found)) {
      if (!visit(reinterpret_cast<std::intptr_t>(piece.iov_base), piece.iov_len)) return;
    }
  }
}

}  // namespace

RemoteBuffer::RemoteBuffer(Window& window, int rank, MPI_Aint displacement, int count,
                           MPI_Datatype type)
    : window_(window), rank_(rank), count_(count), type_(type) {
  window.admit(rank);
  if (size() == 0) return;
  using Wide = __int128_t;
  const Target& target = window.targets()[rank];
  const Wide first = Wide{displacement} * target.unit;
  const Wide last = first + Wide{count - 1} * weft_host_extent(type);
  if (std::min(first, last) + weft_host_true_lower_bound(type) < 0 ||
      std::max(first, last) + weft_host_true_upper_bound(type) > target.size) {
    throw MpiError{MPI_ERR_RMA_RANGE};
  }
  address_ = static_cast<std::uint64_t>(first);
}

void RemoteBuffer::for_each_batch(std::size_t size, std::size_t most,
                                  const std::function<void(const Batch&)>& visit) const {
  if (size == 0) return;
  const RegionKey key = window_.targets()[rank_].memory;
  std::array<RemoteRange, max_segments> ranges;
  Batch batch{};
  for_each_piece(count_, type_, [&](std::ptrdiff_t offset, std::size_t left) {
    for (std::uint64_t address = address_ + offset; left != 0;) {
      const std::size_t taken =
          std::min({left, most - batch.size, size - batch.offset - batch.size});
      ranges.at(batch.ranges.size()) = {address, taken, key};
      batch = {{ranges.data(), batch.ranges.size() + 1}, batch.offset, batch.size + taken};
      address += taken;
      left -= taken;
      const std::size_t end = batch.offset + batch.size;
      if (batch.ranges.size() < ranges.size() && batch.size < most && end < size) continue;
      visit(batch);
      if (end == size) return false;
      batch = {{}, end, 0};
    }
    return true;
  });
}

}  // namespace weft::ompi
