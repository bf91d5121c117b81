// Datatypes of many shapes, checked against the MPI's own MPI_Pack.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"

namespace weft::mpi_test {
namespace {

using Bytes = std::vector<unsigned char>;

/// A committed type that the seed chooses: blocks of any length, with any gaps, in any direction.
MPI_Datatype seeded_type(std::uint64_t seed) {
  const auto below = [&](int bound) { return static_cast<int>((seed = key_of({seed})) % bound); };
  const std::array<MPI_Datatype, 5> elements = {MPI_CHAR, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT,
                                                MPI_C_DOUBLE_COMPLEX};
  MPI_Datatype element = elements.at(below(elements.size()));
  const int length = 1 + below(9);
  const int blocks = 2 + below(60);
  MPI_Datatype type = MPI_DATATYPE_NULL;
  if (const int shape = below(5); shape == 4) {
    std::vector<int> places(3 * blocks);  // More pieces than are listed at once.
    for (int i = 0; i < 3 * blocks; ++i) places[i] = i * (length + 2) + below(3);
    MPI_Type_create_indexed_block(3 * blocks, length, places.data(), element, &type);
  } else if (shape < 2) {
    MPI_Type_vector(blocks, length, (shape == 0 ? 1 : -1) * (length + below(3)), element, &type);
  } else if (shape == 2) {
    const std::array sizes = {blocks + 2, length + 3};
    const std::array part = {blocks, length};
    const std::array start = {below(3), below(4)};
    MPI_Type_create_subarray(2, sizes.data(), part.data(), start.data(), MPI_ORDER_C, element,
                             &type);
  } else {
    const std::array lengths = {length, 3, 1};
    const std::array<MPI_Aint, 3> offsets = {64, 1, 512};
    const std::array<MPI_Datatype, 3> types = {element, MPI_CHAR, MPI_DOUBLE};
    MPI_Type_create_struct(3, lengths.data(), offsets.data(), types.data(), &type);
  }
  return type;
}

/// Memory for `count` items of a type.
struct Array {
  Array(MPI_Datatype type, int count, std::uint64_t key) {
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    MPI_Aint true_extent = 0;
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &lower, &true_extent);
    Payload pattern = filled((count - 1) * extent + true_extent, key);
    bytes.assign(pattern.data(), pattern.data() + pattern.count());
    base = bytes.data() - lower;
  }

  Bytes bytes;
  unsigned char* base;
};

void seeded_types_arrive_as_they_would_be_packed(const Job& job) {
  for (std::uint64_t round = 0; round < job.rounds; ++round) {
    const Datatype type(seeded_type(key_of({job.seed, round})));
    int size = 0;
    MPI_Type_size(type.get(), &size);
    const int count = 1 + static_cast<int>(key_of({round}) % (job.capped(200'000) / size + 1));
    Array outgoing(type.get(), count, job.rank);
    Array incoming(type.get(), count, job.size);
    Array expected(type.get(), count, job.size);
    Bytes packed(count * size);
    int position = 0;
    MPI_Pack(Array(type.get(), count, job.previous()).base, count, type.get(), packed.data(),
             count * size, &position, MPI_COMM_WORLD);
    position = 0;
    MPI_Unpack(packed.data(), count * size, &position, expected.base, count, type.get(),
               MPI_COMM_WORLD);

    MPI_Sendrecv(outgoing.base, count, type.get(), job.next(), 0, incoming.base, count, type.get(),
                 job.previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect(incoming.bytes == expected.bytes, "a type is received as it would be unpacked");
    Bytes plain(packed.size());
    MPI_Sendrecv(outgoing.base, count, type.get(), job.next(), 0, plain.data(), count * size,
                 MPI_PACKED, job.previous(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect(plain == packed, "a type is sent as it would be packed");
  }
}

void a_strided_receive_is_truncated_at_its_end(const Job& job) {
  MPI_Comm communicator = world_that_returns_errors();
  for (const int count : {10, 3000, 50'000}) {
    const std::vector<int> outgoing = ascending(count + 7, job.rank);
    std::vector<int> incoming(2 * count, untouched);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(outgoing.data(), count + 7, MPI_INT, job.next(), 0, communicator, &request);
    int kind = MPI_Recv(incoming.data(), 1, strided(count, 2).get(), job.previous(), 0,
                        communicator, MPI_STATUS_IGNORE);
    MPI_Error_class(kind, &kind);
    expect_equal(kind, MPI_ERR_TRUNCATE, "the class of the error");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_strided(incoming, 2, job.previous());
  }
  MPI_Comm_free(&communicator);
}

// Only a few of the sender's pages are touched, so only the receiver's take memory.
void messages_over_2_gib_arrive(const Job& job) {
  constexpr std::size_t block = 1 << 20;
  constexpr int blocks = 2049;
  if (job.rank > 1) return;
  const std::unique_ptr<char, decltype(&std::free)> memory(
      static_cast<char*>(std::calloc(blocks, block + 8)), &std::free);
  expect(memory != nullptr, "there is memory for 2 GiB");
  for (const std::size_t stride : {block, block + 8}) {
    MPI_Datatype made = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(block, MPI_BYTE, &made);
    MPI_Type_create_resized(Datatype(made).get(), 0, static_cast<MPI_Aint>(stride), &made);
    const Datatype type(made);
    const auto mark = [&](int index) -> char& { return memory.get()[index * stride + block - 1]; };
    const auto value = [&](int index) { return static_cast<char>(1 + (index + stride) % 100); };
    if (job.rank == 0) {
      for (int index = 0; index < blocks; ++index) mark(index) = value(index);
      MPI_Send(memory.get(), blocks, type.get(), 1, 0, MPI_COMM_WORLD);
      continue;
    }
    MPI_Status status;
    MPI_Count received = 0;
    MPI_Recv(memory.get(), blocks, type.get(), 0, 0, MPI_COMM_WORLD, &status);
    MPI_Get_elements_x(&status, MPI_BYTE, &received);
    expect_equal(received, blocks * block, "the bytes received");
    for (int index = 0; index < blocks; ++index) expect_equal(mark(index), value(index), "a mark");
  }
}

}  // namespace

Cases layout_cases() {
  return {
      {"layouts", "seeded types arrive as they would be packed",
       seeded_types_arrive_as_they_would_be_packed},
      {"layouts", "a strided receive is truncated at its end",
       a_strided_receive_is_truncated_at_its_end},
      {"huge", "messages over 2 GiB arrive", messages_over_2_gib_arrive},
  };
}

}  // namespace weft::mpi_test
