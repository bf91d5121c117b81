#include "plugin/ompi/osc/remote_buffer.hpp"

#include <array>
#include <optional>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/pieces.hpp"

namespace weft::ompi {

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
  std::optional<Pieces> pieces;
  Pieces::Piece rest;
  if (weft_host_is_contiguous(type_, count_)) {
    rest = {weft_host_true_lower_bound(type_), size};
  } else {
    pieces.emplace(count_, type_);
  }
  for (std::size_t offset = 0; offset != size;) {
    std::array<RemoteRange, max_segments> ranges;
    const std::size_t room = std::min(most, size - offset);
    std::size_t count = 0;
    std::size_t filled = 0;
    while (count != ranges.size() && filled != room) {
      if (rest.size == 0 && pieces) rest = pieces->next();
      const std::size_t taken = std::min(rest.size, room - filled);
      ranges.at(count++) = {address_ + rest.offset, taken, key};
      rest = {rest.offset + static_cast<std::ptrdiff_t>(taken), rest.size - taken};
      filled += taken;
    }
    visit({{ranges.data(), count}, offset, filled});
    offset += filled;
  }
}

}  // namespace weft::ompi
