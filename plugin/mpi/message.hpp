#pragma once

#include <mpi.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

namespace weft::mpi {

/// The arguments of a collective that say what it carries.
struct Message {
  void* buffer = nullptr;
  MPI_Count count = 0;
  MPI_Datatype type = MPI_DATATYPE_NULL;

  /// The same on all ranks, whatever types they pass. Empty for arguments that the host must
  /// refuse.
  std::optional<std::size_t> size() const;
  /// The one that follows `index` like it in memory.
  Message repetition(int index) const;
};

/// Whether elements in memory look as they do packed. A size that equals the extent is not
/// enough, since a type may visit its bytes in any order.
bool is_plain(MPI_Datatype type);

/// A message as one run of bytes: in place where the type allows, otherwise packed.
class MessageBytes {
 public:
  MessageBytes(const Message& message, std::size_t size, MPI_Comm communicator);

  std::span<std::byte> bytes() const { return bytes_; }
  /// Before the bytes are read,
  void gather() const { convert(Direction::pack); }
  /// and after they were written.
  void scatter() const { convert(Direction::unpack); }

 private:
  enum class Direction : bool { pack, unpack };

  void convert(Direction direction) const;
  void convert_huge_element(Direction direction, void* element, std::span<std::byte> packed) const;

  Message message_;
  MPI_Comm communicator_;
  std::unique_ptr<std::byte[]> packed_;
  std::span<std::byte> bytes_;
};

}  // namespace weft::mpi
