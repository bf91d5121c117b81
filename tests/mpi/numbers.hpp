#pragma once

#include <mpi.h>

#include <numeric>
#include <vector>

#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {

inline constexpr int untouched = -1;

/// `count` numbers from `first` upwards.
inline std::vector<int> ascending(int count, int first) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// Owns a committed datatype.
class Datatype {
 public:
  explicit Datatype(MPI_Datatype made) : type_(made) { MPI_Type_commit(&type_); }
  Datatype(const Datatype&) = delete;
  Datatype& operator=(const Datatype&) = delete;
  ~Datatype() { MPI_Type_free(&type_); }

  MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_;
};

/// `count` ints, each `stride` after the one before.
inline Datatype strided(int count, int stride) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Type_vector(count, 1, stride, MPI_INT, &type);
  return Datatype(type);
}

/// Expects every `stride`th number to ascend from `first`, and the rest to be untouched.
inline void expect_strided(const std::vector<int>& numbers, int stride, int first) {
  for (int i = 0; i < static_cast<int>(numbers.size()); ++i) {
    expect_equal(numbers[i], i % stride == 0 ? first + i / stride : untouched, "a strided element");
  }
}

}  // namespace weft::mpi_test
