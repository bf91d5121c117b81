#pragma once

#include <memory>

#include "plugin/ompi/buffer.hpp"

namespace weft::ompi {

/// An application's buffer as one run of bytes: in place if its type has no gaps, or else a copy.
class PackedBuffer {
 public:
  PackedBuffer(const void* base, std::size_t count, MPI_Datatype type)
      : buffer_(base, count, type) {
    if (buffer_.packer() != nullptr)
      copy_ = std::make_unique_for_overwrite<std::byte[]>(buffer_.size());
  }

  std::byte* data() const { return copy_ ? copy_.get() : buffer_.start(); }
  /// Before the bytes are read,
  void pack() const {
    if (!copy_) return;
    buffer_.packer()->rewind();
    buffer_.pack({copy_.get(), buffer_.size()});
  }
  /// and after they were written.
  void unpack() const {
    if (!copy_) return;
    buffer_.packer()->rewind();
    buffer_.unpack({copy_.get(), buffer_.size()});
  }

 private:
  Buffer buffer_;
  std::unique_ptr<std::byte[]> copy_;
};

}  // namespace weft::ompi
