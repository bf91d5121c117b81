#pragma once

#include <memory>

#include "plugin/ompi/host/host.h"
#include "weft/endpoint.hpp"

namespace weft::ompi {

/// Packs or unpacks a buffer whose type has gaps. It outlasts the application's use of the type.
class TypePacker : public Packer {
 public:
  virtual ~TypePacker() = default;
  /// Readies it for another message.
  virtual void rewind() = 0;
};

/// An application's buffer as the bytes of a message: in one piece, or else through a packer.
class Buffer {
 public:
  Buffer() = default;
  [[gnu::always_inline]] Buffer(const void* base, std::size_t count, MPI_Datatype type) {
    assign_contiguous(base, count, type);
    if (!weft_host_is_contiguous(type, count) && size_ != 0) [[unlikely]]
      packer_ = make_packer(base, count, type);
  }

  /// Only after clear.
  [[gnu::always_inline]] void assign_contiguous(const void* base, std::size_t count,
                                                MPI_Datatype type) {
    start_ = first_byte(base, type);
    size_ = count * weft_host_type_size(type);
  }
  void clear() { packer_.reset(); }

  /// With MPI_BOTTOM, the base is null and the type holds the address.
  static std::byte* first_byte(const void* base, MPI_Datatype type) {
    return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(base) +
                                        weft_host_true_lower_bound(type));
  }

  /// The bytes, unless there is a packer.
  std::byte* start() const { return start_; }
  std::size_t size() const { return size_; }
  TypePacker* packer() const { return packer_.get(); }

  /// These copy the first bytes in one go.
  void pack(std::span<std::byte> to) const;
  void unpack(std::span<const std::byte> from) const;

 private:
  static std::unique_ptr<TypePacker> make_packer(const void* base, std::size_t count,
                                                 MPI_Datatype type);

  std::byte* start_ = nullptr;
  std::size_t size_ = 0;
  std::unique_ptr<TypePacker> packer_;
};

}  // namespace weft::ompi
