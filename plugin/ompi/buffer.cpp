#include "plugin/ompi/buffer.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace weft::ompi {
namespace {

/// Any type, through Open MPI.
class ConvertingPacker final : public TypePacker {
 public:
  ConvertingPacker(const void* base, std::size_t count, MPI_Datatype type, Direction direction)
      : base_(base),
        count_(count),
        type_(type),
        direction_(direction),
        convertor_(base, count, type, direction) {}

  std::size_t size() const noexcept override { return count_ * weft_host_type_size(type_); }

  void rewind() override {
    convertor_ = Convertor(base_, count_, type_, direction_);
    left_over_ = {};
  }

  // Open MPI splits no predefined element, so the end of a piece may need part of one.
  void pack(std::size_t, std::span<std::byte> piece) noexcept override {
    piece = take_left_over(piece);
    if (piece.empty()) return;
    piece = piece.subspan(weft_host_pack(convertor_.get(), piece.data(), piece.size()));
    if (piece.empty()) return;
    left_over_ = {ahead_.data(), weft_host_pack(convertor_.get(), ahead_.data(), ahead_.size())};
    take_left_over(piece);
  }

  void unpack(std::size_t, std::span<const std::byte> piece) noexcept override {
    weft_host_unpack(convertor_.get(), piece.data(), piece.size());
  }

 private:
  std::span<std::byte> take_left_over(std::span<std::byte> piece) {
    const std::size_t count = std::min(piece.size(), left_over_.size());
    std::copy_n(left_over_.begin(), count, piece.begin());
    left_over_ = left_over_.subspan(count);
    return piece.subspan(count);
  }

  const void* base_;
  std::size_t count_;
  MPI_Datatype type_;
  Direction direction_;
  Convertor convertor_;
  std::array<std::byte, 64> ahead_{};  // Twice the largest predefined element.
  std::span<std::byte> left_over_;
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

/// Open MPI calls memcpy for each block. For the usual short blocks, a loop that knows their length
/// is several times faster.
class GridPacker final : public TypePacker {
 public:
  explicit GridPacker(const Grid& grid) : grid_(grid) {}

  std::size_t size() const noexcept override { return grid_.rows * grid_.blocks * grid_.length; }
  void rewind() override {}

  void pack(std::size_t offset, std::span<std::byte> piece) noexcept override {
    walk(offset, piece, [](const std::byte* block, std::byte* packed, std::size_t size) {
      std::memcpy(packed, block, size);
    });
  }

  void unpack(std::size_t offset, std::span<const std::byte> piece) noexcept override {
    walk(offset, piece, [](std::byte* block, const std::byte* packed, std::size_t size) {
      std::memcpy(block, packed, size);
    });
  }

 private:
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
                                                MPI_Datatype type, Direction direction) {
  std::ptrdiff_t stride = 0;
  const std::size_t blocks = weft_host_regular_blocks(type, &stride);
  if (blocks == 0) return std::make_unique<ConvertingPacker>(base, count, type, direction);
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
  std::ranges::copy(from, start_);
}

}  // namespace weft::ompi
