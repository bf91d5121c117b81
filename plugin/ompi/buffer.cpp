#include "plugin/ompi/buffer.hpp"

#include <algorithm>
#include <cstring>

#include "plugin/ompi/pieces.hpp"

namespace weft::ompi {
namespace {

/// A packer whose `walk(offset, packed, copy)` pairs the buffer's bytes with the packed ones.
template <typename Walker>
class WalkingPacker : public TypePacker {
 public:
  void pack(std::size_t offset, std::span<std::byte> piece) noexcept final {
    static_cast<Walker*>(this)->walk(offset, piece,
                                     [](const std::byte* own, std::byte* packed, std::size_t size) {
                                       std::memcpy(packed, own, size);
                                     });
  }

  void unpack(std::size_t offset, std::span<const std::byte> piece) noexcept final {
    static_cast<Walker*>(this)->walk(offset, piece,
                                     [](std::byte* own, const std::byte* packed, std::size_t size) {
                                       std::memcpy(own, packed, size);
                                     });
  }
};

/// Any type.
class PiecePacker final : public WalkingPacker<PiecePacker> {
 public:
  PiecePacker(const void* base, std::size_t count, MPI_Datatype type)
      : base_(reinterpret_cast<std::uintptr_t>(base)),
        size_(count * weft_host_type_size(type)),
        pieces_(count, type) {}

  std::size_t size() const noexcept override { return size_; }
  void rewind() override {
    pieces_.rewind();
    rest_ = {};
  }

  template <typename Byte, typename Copy>
  void walk(std::size_t, std::span<Byte> packed, Copy copy) {
    Pieces::Piece rest = rest_;
    while (!packed.empty()) {
      if (rest.size == 0) rest = pieces_.next();
      const std::size_t size = std::min(rest.size, packed.size());
      copy(reinterpret_cast<std::byte*>(base_ + rest.offset), packed.data(), size);
      rest = {rest.offset + static_cast<std::ptrdiff_t>(size), rest.size - size};
      packed = packed.subspan(size);
    }
    rest_ = rest;
  }

 private:
  std::uintptr_t base_;
  std::size_t size_;
  Pieces::Piece rest_;
  Pieces pieces_;
};

/// Rows of equal blocks, as in vectors and two-dimensional subarrays.
struct Grid {
  std::byte* start;
  std::size_t rows;
  std::ptrdiff_t row_stride;
  std::size_t blocks;  ///< In a row.
  std::ptrdiff_t stride;
  std::size_t length;  ///< Of a block.
};

/// For the usual short blocks, a loop that knows their length is several times faster than a call
/// of memcpy for each.
class GridPacker final : public WalkingPacker<GridPacker> {
 public:
  explicit GridPacker(const Grid& grid) : grid_(grid) {}

  std::size_t size() const noexcept override { return grid_.rows * grid_.blocks * grid_.length; }
  void rewind() override {}

  template <typename Byte, typename Copy>
  void walk(std::size_t offset, std::span<Byte> piece, Copy copy) const {
    while (!piece.empty()) {
      const std::size_t index = offset / grid_.length;
      const std::size_t within = offset % grid_.length;
      const std::size_t column = index % grid_.blocks;
      std::byte* block = grid_.start +
                         static_cast<std::ptrdiff_t>(index / grid_.blocks) * grid_.row_stride +
                         static_cast<std::ptrdiff_t>(column) * grid_.stride;
      std::size_t size = std::min(grid_.length - within, piece.size());
      if (size == grid_.length) {
        const std::size_t count = std::min(grid_.blocks - column, piece.size() / grid_.length);
        copy_blocks(block, piece.data(), count, copy);
        size *= count;
      } else {
        copy(block + within, piece.data(), size);
      }
      offset += size;
      piece = piece.subspan(size);
    }
  }

 private:
  template <typename Byte, typename Copy>
  void copy_blocks(std::byte* block, Byte* packed, std::size_t count, Copy copy) const {
    const auto loop =
        [&, stride = grid_.stride ](std::size_t length) __attribute__((always_inline)) {
      for (std::size_t i = 0; i != count; ++i) {
        copy(block + static_cast<std::ptrdiff_t>(i) * stride, packed + i * length, length);
      }
    };
    switch (grid_.length) {
      case 4:
        return loop(4);
      case 8:
        return loop(8);
      case 16:
        return loop(16);
      case 24:
        return loop(24);
      case 32:
        return loop(32);
      case 64:
        return loop(64);
      default:
        return loop(grid_.length);
    }
  }

  Grid grid_;
};

}  // namespace

std::unique_ptr<TypePacker> Buffer::make_packer(const void* base, std::size_t count,
                                                MPI_Datatype type) {
  std::ptrdiff_t stride = 0;
  const std::size_t blocks = weft_host_regular_blocks(type, &stride);
  if (blocks == 0) return std::make_unique<PiecePacker>(base, count, type);
  std::byte* const start = first_byte(base, type);
  const std::ptrdiff_t extent = weft_host_extent(type);
  const std::size_t length = weft_host_type_size(type) / blocks;
  return std::make_unique<GridPacker>(blocks == 1
                                          ? Grid{start, 1, 0, count, extent, length}
                                          : Grid{start, count, extent, blocks, stride, length});
}

void Buffer::pack(std::span<std::byte> to) const {
  if (packer_) return packer_->pack(0, to);
  std::copy_n(start_, to.size(), to.begin());
}

void Buffer::unpack(std::span<const std::byte> from) const {
  if (packer_) return packer_->unpack(0, from);
  std::copy_n(from.begin(), from.size(), start_);
}

}  // namespace weft::ompi
