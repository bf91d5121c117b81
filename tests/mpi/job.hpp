#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weft::mpi_test {

/// What a case knows about the job that it runs in.
struct Job {
  int rank = 0;
  int size = 1;
  std::size_t largest = 1 << 20;  ///< No message is longer.
  std::size_t rounds = 40;        ///< How often the repetitive cases repeat.
  std::uint64_t seed = 1;
  std::string meanwhile;  ///< The shell command that the disturbed groups run.

  int next() const { return (rank + 1) % size; }
  int previous() const { return (rank + size - 1) % size; }
  int last() const { return size - 1; }
  std::size_t capped(std::size_t bytes) const { return bytes < largest ? bytes : largest; }
};

/// All ranks call `step` equally often: before, while and after rank 0 runs `meanwhile`.
void repeat_while_disturbed(const Job& job, const std::function<void()>& step);

/// A duplicate of MPI_COMM_WORLD, for the caller to free.
MPI_Comm world_that_returns_errors();

struct Case {
  const char* group;
  const char* sentence;
  void (*run)(const Job&);
};

using Cases = std::vector<Case>;

Cases message_cases();
Cases matching_cases();
Cases datatype_cases();
Cases collective_cases();
Cases window_cases();
Cases atomic_cases();
Cases thread_cases();
Cases runtime_fault_cases();
Cases request_cases();
Cases layout_cases();
Cases window_limit_cases();
Cases one_sided_cases();

}  // namespace weft::mpi_test
