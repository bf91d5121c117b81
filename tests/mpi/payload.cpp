#include "tests/mpi/payload.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

namespace weft::mpi_test {
namespace {

constexpr std::size_t guard_size = 64;
constexpr unsigned char guard_byte = 0xA5;
constexpr std::size_t word_size = sizeof(std::uint64_t);

std::uint64_t scramble(std::uint64_t value) {
  value *= 0x9E3779B97F4A7C15;
  return value ^ (value >> 29);
}

std::uint64_t word_at(std::uint64_t key, std::size_t offset) { return scramble(key + offset + 1); }

int rank_in(MPI_Comm comm) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

// The offset of the first word that is not `key`'s, or `length`.
std::size_t first_difference(const unsigned char* bytes, std::size_t length, std::uint64_t key) {
  std::size_t offset = 0;
  for (; offset + word_size <= length; offset += word_size) {
    const std::uint64_t word = word_at(key, offset);
    if (std::memcmp(bytes + offset, &word, word_size) != 0) return offset;
  }
  const std::uint64_t tail = word_at(key, offset);
  return std::memcmp(bytes + offset, &tail, length - offset) == 0 ? length : offset;
}

}  // namespace

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "FAILED on rank %d: %s\n", rank_in(MPI_COMM_WORLD), what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void expect_equal(long long actual, long long expected, const char* what) {
  if (actual != expected) std::fprintf(stderr, "got %lld, expected %lld\n", actual, expected);
  expect(actual == expected, what);
}

std::uint64_t key_of(std::initializer_list<std::uint64_t> parts) {
  std::uint64_t key = 1;
  for (const std::uint64_t part : parts) key = scramble(scramble(key) + part);
  return key;
}

std::size_t bytes_in(const MPI_Status& status) {
  int count = 0;
  MPI_Get_count(&status, MPI_BYTE, &count);
  return static_cast<std::size_t>(count);
}

void wait_all(std::vector<MPI_Request>& requests) {
  std::vector<MPI_Status> statuses(requests.size());
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), statuses.data());
  requests.clear();
}

Payload::Payload(std::size_t size, std::size_t skew)
    : size_(size), start_(guard_size + skew), storage_(start_ + size + guard_size, guard_byte) {}

Payload& Payload::fill(std::uint64_t key) {
  unsigned char* bytes = data();
  std::size_t offset = 0;
  for (; offset + word_size <= size_; offset += word_size) {
    const std::uint64_t word = word_at(key, offset);
    std::memcpy(bytes + offset, &word, word_size);
  }
  const std::uint64_t tail = word_at(key, offset);
  std::memcpy(bytes + offset, &tail, size_ - offset);
  return *this;
}

void Payload::check(std::uint64_t key, std::size_t length) const {
  const unsigned char* bytes = storage_.data() + start_;
  expect_equal(first_difference(bytes, length, key), length, "right bytes, up to the length");
  const auto is_guard = [](unsigned char byte) { return byte == guard_byte; };
  expect(std::all_of(storage_.data(), bytes, is_guard), "nothing is written before the message");
  expect(std::all_of(bytes + length, storage_.data() + storage_.size(), is_guard),
         "nothing is written after the message");
}

void Payload::send(int to, int tag, MPI_Comm comm) {
  MPI_Send(data(), count(), MPI_BYTE, to, tag, comm);
}

MPI_Status Payload::receive(int from, int tag, MPI_Comm comm) {
  MPI_Status status;
  MPI_Recv(data(), count(), MPI_BYTE, from, tag, comm, &status);
  return status;
}

MPI_Request Payload::start_send(int to, int tag, MPI_Comm comm) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(data(), count(), MPI_BYTE, to, tag, comm, &request);
  return request;
}

MPI_Request Payload::start_receive(int from, int tag, MPI_Comm comm) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(data(), count(), MPI_BYTE, from, tag, comm, &request);
  return request;
}

Payload filled(std::size_t size, std::uint64_t key, std::size_t skew) {
  Payload payload(size, skew);
  payload.fill(key);
  return payload;
}

void exchange(std::size_t size, int to, int from, std::uint64_t key, int tag, MPI_Comm comm) {
  Payload outgoing = filled(size, key + rank_in(comm), key % 7);
  Payload incoming(size, key % 5);
  MPI_Status status;
  MPI_Sendrecv(outgoing.data(), outgoing.count(), MPI_BYTE, to, tag, incoming.data(),
               incoming.count(), MPI_BYTE, from, tag, comm, &status);
  expect_equal(bytes_in(status), size, "the received length");
  incoming.check(key + from);
}

}  // namespace weft::mpi_test
