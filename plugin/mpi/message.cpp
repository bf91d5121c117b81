#include "plugin/mpi/message.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>

#include "plugin/mpi/host.hpp"

namespace weft::mpi {
namespace {

/// MPI_Pack counts bytes in an int.
constexpr std::size_t pack_limit = INT_MAX;

struct Envelope {
  int combiner = MPI_COMBINER_NAMED;
  bool has_large_counts = false;
};

Envelope envelope_of(MPI_Datatype type) {
  Envelope envelope;
#if MPI_VERSION >= 4
  std::array<MPI_Count, 4> counts{};
  check(PMPI_Type_get_envelope_c(type, &counts[0], &counts[1], &counts[2], &counts[3],
                                 &envelope.combiner));
  envelope.has_large_counts = counts[2] > 0;
#else
  std::array<int, 3> counts{};
  check(PMPI_Type_get_envelope(type, &counts[0], &counts[1], &counts[2], &envelope.combiner));
#endif
  return envelope;
}

bool is_predefined(const Envelope& envelope) {
  return envelope.combiner == MPI_COMBINER_NAMED || envelope.combiner == MPI_COMBINER_F90_REAL ||
         envelope.combiner == MPI_COMBINER_F90_COMPLEX ||
         envelope.combiner == MPI_COMBINER_F90_INTEGER;
}

MPI_Count extent_of(MPI_Datatype type) {
  MPI_Count lower_bound = 0;
  MPI_Count extent = 0;
  check(PMPI_Type_get_extent_x(type, &lower_bound, &extent));
  return extent;
}

/// A committed type of `size` packed bytes.
MPI_Datatype packed_type(std::size_t size) {
  constexpr int block = 1 << 30;
  std::array<MPI_Datatype, 2> types = {MPI_DATATYPE_NULL, MPI_PACKED};
  const std::array lengths = {static_cast<int>(size / block), static_cast<int>(size % block)};
  const std::array<MPI_Aint, 2> offsets = {0, static_cast<MPI_Aint>(size - size % block)};
  MPI_Datatype whole = MPI_DATATYPE_NULL;
  check(PMPI_Type_contiguous(block, MPI_PACKED, types.data()));
  check(PMPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &whole));
  check(PMPI_Type_free(types.data()));
  check(PMPI_Type_commit(&whole));
  return whole;
}

}  // namespace

bool is_plain(MPI_Datatype type) {
  const Envelope envelope = envelope_of(type);
  if (is_predefined(envelope)) {
    MPI_Count size = 0;
    check(PMPI_Type_size_x(type, &size));
    return size == extent_of(type);
  }
  if (envelope.has_large_counts ||
      (envelope.combiner != MPI_COMBINER_CONTIGUOUS && envelope.combiner != MPI_COMBINER_DUP)) {
    return false;
  }
  int count = 0;
  MPI_Aint no_address = 0;
  MPI_Datatype inner = MPI_DATATYPE_NULL;
  check(PMPI_Type_get_contents(type, 1, 0, 1, &count, &no_address, &inner));
  const bool plain = is_plain(inner);
  if (!is_predefined(envelope_of(inner))) PMPI_Type_free(&inner);
  return plain;
}

// In integers, since MPI_BOTTOM may be a null pointer.
Message Message::repetition(int index) const {
  const auto start = reinterpret_cast<std::uintptr_t>(buffer) + index * count * extent_of(type);
  return {reinterpret_cast<void*>(start), count, type};
}

std::optional<std::size_t> Message::size() const {
  MPI_Count element = 0;
  std::size_t total = 0;
  if (count < 0 || type == MPI_DATATYPE_NULL || buffer == MPI_IN_PLACE ||
      PMPI_Type_size_x(type, &element) != MPI_SUCCESS || element < 0 ||
      __builtin_mul_overflow(element, count, &total)) {
    return std::nullopt;
  }
  return total;
}

MessageBytes::MessageBytes(const Message& message, std::size_t size, MPI_Comm communicator)
    : message_(message), communicator_(communicator) {
  if (!is_plain(message.type)) {
    packed_ = std::make_unique_for_overwrite<std::byte[]>(size);
  } else if (message.buffer == nullptr) {
    throw CallFailed{MPI_ERR_BUFFER};
  }
  bytes_ = {packed_ ? packed_.get() : static_cast<std::byte*>(message.buffer), size};
}

void MessageBytes::convert(Direction direction) const {
  if (!packed_) return;
  const auto count = static_cast<std::size_t>(message_.count);
  const std::size_t element_size = bytes_.size() / count;
  const std::size_t at_once = std::max<std::size_t>(1, pack_limit / element_size);
  const MPI_Count extent = extent_of(message_.type);
  for (std::size_t first = 0; first < count; first += at_once) {
    const int elements = static_cast<int>(std::min(at_once, count - first));
    const auto packed = bytes_.subspan(first * element_size, elements * element_size);
    // In integers, since MPI_BOTTOM may be a null pointer.
    void* start =
        reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(message_.buffer) + first * extent);
    const int size = static_cast<int>(packed.size());
    int position = 0;
    if (element_size > pack_limit) {
      convert_huge_element(direction, start, packed);
    } else if (direction == Direction::pack) {
      check(
          PMPI_Pack(start, elements, message_.type, packed.data(), size, &position, communicator_));
    } else {
      check(PMPI_Unpack(packed.data(), size, &position, start, elements, message_.type,
                        communicator_));
    }
  }
}

void MessageBytes::convert_huge_element(Direction direction, void* element,
                                        std::span<std::byte> packed) const {
  Message from{element, 1, message_.type};
  Message to{packed.data(), 1, packed_type(packed.size())};
  MPI_Datatype made = to.type;
  if (direction == Direction::unpack) std::swap(from, to);
  // Among one process this is a local copy from one type to the other.
  const int code = PMPI_Allgather(from.buffer, 1, from.type, to.buffer, 1, to.type, MPI_COMM_SELF);
  PMPI_Type_free(&made);
  check(code);
}

}  // namespace weft::mpi
