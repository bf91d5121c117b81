#pragma once

#include <array>
#include <memory>

#include "plugin/ompi/host/host.h"

namespace weft::ompi {

/// Lists the contiguous pieces of `count` items of any datatype, in the order of their bytes in a
/// message. It outlasts the application's use of the type.
///
/// Open MPI's own packing is not used, since that mishandles an element that two packets share.
class Pieces {
 public:
  struct Piece {
    std::ptrdiff_t offset = 0;
    std::size_t size = 0;
  };

  Pieces(std::size_t count, MPI_Datatype type);

  /// Safe on any thread. The caller knows from the sizes when it has had the last.
  [[gnu::always_inline]] Piece next() {
    if (index_ == listed_) refill();
    const iovec& piece = list_[index_++];
    return {item_ + reinterpret_cast<std::intptr_t>(piece.iov_base), piece.iov_len};
  }
  /// Only on a thread of the application.
  void rewind();

 private:
  struct Close {
    MPI_Datatype type;
    void operator()(opal_convertor_t* convertor) const {
      weft_host_close_convertor(convertor, type);
    }
  };

  bool list_first(std::size_t count);
  bool list_more();
  void refill() {
    index_ = 0;
    if (repeats_) {
      item_ += extent_;
    } else {
      list_more();
    }
  }

  std::unique_ptr<opal_convertor_t, Close> convertor_;
  std::size_t count_;
  std::ptrdiff_t extent_;
  bool repeats_ = false;  // The list holds one whole item, and serves for all.
  std::ptrdiff_t item_ = 0;
  std::uint32_t index_ = 0;
  std::uint32_t listed_ = 0;
  std::array<iovec, 64> list_;
};

}  // namespace weft::ompi
