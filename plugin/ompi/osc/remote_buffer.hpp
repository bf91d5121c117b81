#pragma once

#include "plugin/ompi/buffer.hpp"
#include "plugin/ompi/error.hpp"
#include "plugin/ompi/osc/window.hpp"
#include "plugin/ompi/pieces.hpp"

namespace weft::ompi {

/// The part of a target's window that one call names.
class RemoteBuffer {
 public:
  /// Contiguous bytes of it.
  struct Piece {
    std::uint64_t address;
    std::size_t offset;  ///< Among the packed bytes.
    std::size_t size;
  };

  /// Throws unless it lies within the window, and an epoch allows the access.
  [[gnu::always_inline]] RemoteBuffer(Window& window, int rank, MPI_Aint displacement, int count,
                                      MPI_Datatype type)
      : window_(window), target_(window.admit(rank)), count_(count), type_(type) {
    if (size() == 0) return;
    using Wide = __int128_t;
    const Wide first = Wide{displacement} * static_cast<std::int64_t>(target_.part().unit);
    const Wide last = first + Wide{count - 1} * weft_host_extent(type);
    if (std::min(first, last) + weft_host_true_lower_bound(type) < 0 ||
        std::max(first, last) + weft_host_true_upper_bound(type) > target_.part().size) {
      throw MpiError{MPI_ERR_RMA_RANGE};
    }
    address_ = static_cast<std::uint64_t>(first);
  }

  Window& window() const { return window_; }
  Target& target() const { return target_; }
  std::size_t size() const { return count_ * weft_host_type_size(type_); }
  bool is_contiguous() const { return weft_host_is_contiguous(type_, count_); }
  /// Only if it is contiguous.
  std::uint64_t start() const { return address_ + weft_host_true_lower_bound(type_); }
  /// Only if the target is mapped.
  Buffer mapped() const { return {target_.place_of(address_), count_, type_}; }

  /// Visits the first `size` bytes in order. No piece adjoins the one before it.
  template <typename Visit>
  void for_each_piece(std::size_t size, Visit visit) const {
    if (size == 0) return;
    if (is_contiguous()) return visit(Piece{start(), 0, size});
    Pieces pieces(count_, type_);
    Piece joined{0, 0, 0};
    while (joined.offset + joined.size != size) {
      const Pieces::Piece next = pieces.next();
      const std::uint64_t address = address_ + next.offset;
      if (joined.address + joined.size != address) {
        if (joined.size != 0) visit(joined);
        joined = {address, joined.offset + joined.size, 0};
      }
      joined.size = std::min(joined.size + next.size, size - joined.offset);
    }
    visit(joined);
  }

 private:
  Window& window_;
  Target& target_;
  std::uint64_t address_ = 0;
  std::size_t count_;
  MPI_Datatype type_;
};

}  // namespace weft::ompi
