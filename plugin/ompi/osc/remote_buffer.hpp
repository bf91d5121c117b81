#pragma once

#include <functional>

#include "plugin/ompi/osc/window.hpp"

namespace weft::ompi {

/// The part of a target's window that one call names.
class RemoteBuffer {
 public:
  /// As many ranges as one of the endpoint's operations takes.
  struct Batch {
    std::span<const RemoteRange> ranges;
    std::size_t offset;  ///< Among the packed bytes.
    std::size_t size;
  };

  /// Throws unless it lies within the window, and an epoch allows the access.
  RemoteBuffer(Window& window, int rank, MPI_Aint displacement, int count, MPI_Datatype type);

  Window& window() const { return window_; }
  int rank() const { return rank_; }
  std::size_t size() const { return count_ * weft_host_type_size(type_); }

  /// Visits the first `size` bytes in order, in batches of at most `most` bytes.
  void for_each_batch(std::size_t size, std::size_t most,
                      const std::function<void(const Batch&)>& visit) const;

 private:
  Window& window_;
  int rank_;
  std::uint64_t address_ = 0;
  std::size_t count_;
  MPI_Datatype type_;
};

}  // namespace weft::ompi
