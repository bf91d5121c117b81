// One-sided atomics. All ranks aim at rank 0 at once: itself, its node's ranks and far ones.

#include <algorithm>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"
#include "tests/mpi/window.hpp"

namespace weft::mpi_test {
namespace {

void no_accumulated_term_is_lost(const Job& job) {
  constexpr int repeats = 3;
  for (const int count : {1, 5, 3000}) {
    std::vector<double> sums(count, 0.0);
    const Window window(sums.data(), sums.size() * sizeof(double));
    std::vector<double> terms(count);
    std::iota(terms.begin(), terms.end(), 1.0);
    window.fence();
    for (int i = 0; i < repeats; ++i) {
      MPI_Accumulate(terms.data(), count, MPI_DOUBLE, 0, 0, count, MPI_DOUBLE, MPI_SUM,
                     window.get());
    }
    window.fence();
    for (int i = 0; job.rank == 0 && i < count; ++i) {
      expect(sums[i] == terms[i] * repeats * job.size, "the sum of all terms");
    }
  }
}

// Lets every rank draw tickets from a counter on rank 0, and expects each to be drawn once.
template <typename Draw>
void expect_unique_tickets(const Job& job, int each, const Window& window, Draw draw) {
  std::vector<long> mine(each);
  MPI_Win_lock_all(0, window.get());
  for (long& ticket : mine) ticket = draw(window.get());
  MPI_Win_unlock_all(window.get());

  std::vector<long> all(mine.size() * job.size);
  MPI_Allgather(mine.data(), each, MPI_LONG, all.data(), each, MPI_LONG, MPI_COMM_WORLD);
  std::sort(all.begin(), all.end());
  for (std::size_t i = 0; i < all.size(); ++i) expect_equal(all[i], i, "a ticket");
}

template <typename Draw>
void expect_unique_tickets(const Job& job, int each, Draw draw) {
  long counter = 0;
  expect_unique_tickets(job, each, Window(&counter, sizeof counter), draw);

  long* allocated = nullptr;
  MPI_Win made = MPI_WIN_NULL;
  MPI_Win_allocate(sizeof counter, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &made);
  const Window window(made);
  window.locked(MPI_LOCK_EXCLUSIVE, job.rank, [&] { *allocated = 0; });
  MPI_Barrier(MPI_COMM_WORLD);
  expect_unique_tickets(job, each, window, draw);
}

void fetch_and_add_gives_unique_tickets(const Job& job) {
  expect_unique_tickets(job, 15, [](MPI_Win window) {
    const long one = 1;
    long ticket = 0;
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
    MPI_Win_flush(0, window);
    return ticket;
  });
}

void compare_and_swap_has_one_winner(const Job& job) {
  expect_unique_tickets(job, 5, [](MPI_Win window) {
    long found = 0;
    long guess = 0;
    do {
      guess = found;
      const long successor = guess + 1;
      MPI_Compare_and_swap(&successor, &guess, &found, MPI_LONG, 0, 0, window);
      MPI_Win_flush(0, window);
    } while (found != guess);
    return found;
  });
}

void one_origins_accumulates_keep_their_order(const Job& job) {
  constexpr int count = 10;
  std::vector<int> exposed(count, 0);
  const Window window(exposed.data(), exposed.size() * sizeof(int));
  const std::vector<int> first = ascending(count, 100);
  const std::vector<int> second = ascending(count, 1);
  std::vector<int> result(count, untouched);
  const int target = job.next();
  window.locked(MPI_LOCK_SHARED, target, [&] {
    MPI_Accumulate(first.data(), count, MPI_INT, target, 0, count, MPI_INT, MPI_REPLACE,
                   window.get());
    MPI_Accumulate(second.data(), count, MPI_INT, target, 0, count, MPI_INT, MPI_BXOR,
                   window.get());
    MPI_Get_accumulate(nullptr, 0, MPI_INT, result.data(), count, MPI_INT, target, 0, count,
                       MPI_INT, MPI_NO_OP, window.get());
  });
  for (int i = 0; i < count; ++i) expect_equal(result[i], first[i] ^ second[i], "an element");
}

}  // namespace

Cases atomic_cases() {
  return {
      {"atomics", "no accumulated term is lost", no_accumulated_term_is_lost},
      {"atomics", "fetch-and-add gives unique tickets", fetch_and_add_gives_unique_tickets},
      {"atomics", "compare-and-swap has one winner", compare_and_swap_has_one_winner},
      {"atomics", "an origin's accumulates keep order", one_origins_accumulates_keep_their_order},
  };
}

}  // namespace weft::mpi_test
