#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

namespace weft::mpi_test {

/// Ends the job with `what`, unless `holds`.
void expect(bool holds, const char* what);
void expect_equal(long long actual, long long expected, const char* what);

/// Mixes numbers into one, which serves as a payload's key or as a seeded random number.
std::uint64_t key_of(std::initializer_list<std::uint64_t> parts);

/// Bytes in a status, as MPI_Get_count gives them.
std::size_t bytes_in(const MPI_Status& status);

void wait_all(std::vector<MPI_Request>& requests);

/// A message buffer whose every byte depends on a key and its place, between two guard zones.
class Payload {
 public:
  /// A buffer of guard bytes that starts `skew` bytes past an aligned address.
  explicit Payload(std::size_t size, std::size_t skew = 0);

  Payload& fill(std::uint64_t key);

  /// Ends the job unless the first `length` bytes are those of `key` and no other was touched.
  void check(std::uint64_t key, std::size_t length) const;
  void check(std::uint64_t key) const { check(key, size_); }

  unsigned char* data() { return storage_.data() + start_; }
  int count() const { return static_cast<int>(size_); }

  void send(int to, int tag, MPI_Comm comm = MPI_COMM_WORLD);
  MPI_Status receive(int from, int tag, MPI_Comm comm = MPI_COMM_WORLD);
  MPI_Request start_send(int to, int tag, MPI_Comm comm = MPI_COMM_WORLD);
  MPI_Request start_receive(int from, int tag, MPI_Comm comm = MPI_COMM_WORLD);

 private:
  std::size_t size_;
  std::size_t start_;
  std::vector<unsigned char> storage_;
};

/// A Payload that holds the bytes of `key`.
Payload filled(std::size_t size, std::uint64_t key, std::size_t skew = 0);

/// Sends `size` bytes to `to` while receiving as many from `from`, and checks them.
void exchange(std::size_t size, int to, int from, std::uint64_t key, int tag = 0,
              MPI_Comm comm = MPI_COMM_WORLD);

}  // namespace weft::mpi_test
