// What Open MPI's own windows get wrong or leave unchecked, and Weft's must not.

#include <array>
#include <thread>
#include <utility>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"
#include "tests/mpi/window.hpp"

namespace weft::mpi_test {
namespace {

void expect_class(int code, int expected, const char* what) {
  MPI_Error_class(code, &code);
  expect_equal(code, expected, what);
}

MPI_Win dynamic_window() {
  MPI_Win made = MPI_WIN_NULL;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &made);
  return made;
}

MPI_Aint address_at(int rank, const void* own) {
  MPI_Aint address = 0;
  MPI_Get_address(own, &address);
  MPI_Bcast(&address, 1, MPI_AINT, rank, MPI_COMM_WORLD);
  return address;
}

void pairs_and_rare_types_accumulate(const Job& job) {
  struct Pair {
    double value;
    int rank;
  };
  struct {
    std::array<Pair, 3> pairs{{{-1, -1}, {-1, -1}, {-1, -1}}};
    std::array<long double, 2> complex{};
  } exposed;
  const Window window(&exposed, sizeof exposed);
  const std::array<Pair, 3> own = {
      {{1.0 * job.rank, job.rank}, {1.0 * (job.size - job.rank), job.rank}, {7, job.rank}}};
  const std::array<long double, 2> term = {1, 2};
  window.locked(MPI_LOCK_SHARED, 0, [&] {
    MPI_Accumulate(own.data(), 3, MPI_DOUBLE_INT, 0, 0, 3, MPI_DOUBLE_INT, MPI_MAXLOC,
                   window.get());
    for (int i = 0; i < 5; ++i) {
      MPI_Accumulate(term.data(), 1, MPI_C_LONG_DOUBLE_COMPLEX, 0, sizeof own, 1,
                     MPI_C_LONG_DOUBLE_COMPLEX, MPI_SUM, window.get());
    }
  });
  window.settle(job.rank);
  std::array<Pair, 3> seen{};
  window.locked(MPI_LOCK_SHARED, 0, [&] {
    MPI_Get_accumulate(nullptr, 0, MPI_DOUBLE_INT, seen.data(), 3, MPI_DOUBLE_INT, 0, 0, 3,
                       MPI_DOUBLE_INT, MPI_NO_OP, window.get());
  });
  expect(seen[0].rank == job.last() && seen[1].value == job.size && seen[2].rank == 0,
         "each pair is the largest, with the lowest rank that has it");
  expect(job.rank != 0 || exposed.complex[1] == 10 * job.size, "no complex term is lost");
}

template <typename Value, typename Index = int>
void expect_locations(const Job& job, MPI_Datatype type) {
  struct Pair {
    Value value;
    Index rank;
  };
  constexpr int count = 3000;  // More than one batch holds.
  const auto pair_of = [&](int rank, int i) {
    return Pair{static_cast<Value>(i % 3 == 0 ? 5 : (i % 3 == 1 ? rank : -rank)),
                static_cast<Index>(rank)};
  };
  std::vector<Pair> own(count);
  std::vector<Pair> exposed(2 * count);
  for (int i = 0; i < count; ++i) {
    own[i] = exposed[i] = exposed[count + i] = pair_of(job.rank, i);
  }
  const Window window(exposed.data(), exposed.size() * sizeof(Pair), sizeof(Pair));
  window.locked(MPI_LOCK_SHARED, job.last(), [&] {
    MPI_Accumulate(own.data(), count, type, job.last(), 0, count, type, MPI_MAXLOC, window.get());
    MPI_Accumulate(own.data(), count, type, job.last(), count, count, type, MPI_MINLOC,
                   window.get());
  });
  window.settle(job.rank);
  for (int i = 0; job.rank == job.last() && i < 2 * count; ++i) {
    const Pair winner = pair_of(i % 3 == (i < count ? 1 : 2) ? job.last() : 0, i);
    expect(exposed[i].value == winner.value && exposed[i].rank == winner.rank, "a pair's winner");
  }
}

void every_pair_type_finds_its_extremes(const Job& job) {
  expect_locations<short>(job, MPI_SHORT_INT);
  expect_locations<int>(job, MPI_2INT);
  expect_locations<long>(job, MPI_LONG_INT);
  expect_locations<float>(job, MPI_FLOAT_INT);
  expect_locations<double>(job, MPI_DOUBLE_INT);
  expect_locations<long double>(job, MPI_LONG_DOUBLE_INT);
  expect_locations<float, float>(job, MPI_2REAL);
  expect_locations<double, double>(job, MPI_2DOUBLE_PRECISION);
}

void both_sides_of_an_access_may_have_gaps(const Job& job) {
  constexpr int count = 3000;
  std::vector<int> exposed(3 * count, untouched);
  const Window window(exposed.data(), exposed.size() * sizeof(int));
  const Datatype own = strided(count, 2);
  const Datatype theirs = strided(count, 3);
  std::vector<int> source(2 * count);
  for (int i = 0; i < count; ++i) source[2 * i] = i;
  const std::vector<int> terms(count, 5);
  std::vector<int> before(2 * count, untouched);
  std::vector<int> after(2 * count, untouched);
  MPI_Request request = MPI_REQUEST_NULL;
  window.locked(MPI_LOCK_EXCLUSIVE, job.next(), [&] {
    MPI_Put(source.data(), 1, own.get(), job.next(), 0, 1, theirs.get(), window.get());
    MPI_Win_flush(job.next(), window.get());
    MPI_Rget_accumulate(terms.data(), count, MPI_INT, before.data(), 1, own.get(), job.next(), 0, 1,
                        theirs.get(), MPI_SUM, window.get(), &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_strided(before, 2, 0);
    MPI_Get(after.data(), 1, own.get(), job.next(), 0, 1, theirs.get(), window.get());
  });
  expect_strided(after, 2, 5);
  window.settle(job.rank);
  expect_strided(exposed, 3, 5);
}

void a_wrong_access_is_an_error_and_touches_nothing(const Job& job) {
  std::array<int, 4> memory = {untouched, untouched, untouched, untouched};
  const std::array<int, 2> values = {1, 2};
  const auto put = [&](const Window& window, MPI_Aint displacement) {
    return MPI_Put(values.data(), 2, MPI_INT, 0, displacement, 2, MPI_INT, window.get());
  };
  const Window created(memory.data(), 2 * sizeof(int), sizeof(int));
  MPI_Win_set_errhandler(created.get(), MPI_ERRORS_RETURN);
  expect_class(put(created, 0), MPI_ERR_RMA_SYNC, "a put outside an epoch");
  expect_class(MPI_Win_unlock(0, created.get()), MPI_ERR_RMA_SYNC, "an unlock without a lock");
  created.locked(MPI_LOCK_SHARED, 0,
                 [&] { expect_class(put(created, 1), MPI_ERR_RMA_RANGE, "a put past the end"); });

  const Window dynamic(dynamic_window());
  MPI_Win_set_errhandler(dynamic.get(), MPI_ERRORS_RETURN);
  MPI_Win_attach(dynamic.get(), memory.data(), sizeof(int));
  MPI_Win_attach(dynamic.get(), &memory[2], 2 * sizeof(int));
  expect_class(MPI_Win_attach(dynamic.get(), &memory[1], 2 * sizeof(int)), MPI_ERR_RMA_ATTACH,
               "an attachment that overlaps");
  MPI_Win_detach(dynamic.get(), &memory[2]);
  for (const MPI_Aint address : {address_at(0, memory.data()), address_at(0, &memory[2])}) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, dynamic.get());
    put(dynamic, address);
    expect_class(MPI_Win_unlock(0, dynamic.get()), MPI_ERR_RMA_RANGE, "a put to detached memory");
  }
  dynamic.settle(job.rank);
  MPI_Win_detach(dynamic.get(), memory.data());
  for (const int value : memory) expect_equal(value, untouched, "the memory");
}

void swaps_contend_in_a_window_of_one_node(const Job&) {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  std::int64_t word = 0;
  MPI_Win made = MPI_WIN_NULL;
  MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, node, &made);
  const Window window(made);
  const std::int64_t unclaimed = 0;
  const std::int64_t claimed = 1;
  std::int64_t found = -1;
  window.locked(MPI_LOCK_SHARED, 0, [&] {
    MPI_Compare_and_swap(&claimed, &unclaimed, &found, MPI_INT64_T, 0, 0, made);
  });
  int winners = found == unclaimed ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, node);
  expect_equal(winners, 1, "the winners");
  MPI_Comm_free(&node);
}

void threads_share_a_dynamic_window(const Job& job) {
  constexpr int additions = 10;
  long counter = 0;
  const Window window(dynamic_window());
  MPI_Win_attach(window.get(), &counter, sizeof counter);
  const MPI_Aint address = address_at(job.last(), &counter);
  MPI_Win_lock_all(0, window.get());
  const auto add = [&] {
    const long one = 1;
    for (long last = -1, i = 0; i < additions; ++i) {
      long ticket = 0;
      MPI_Fetch_and_op(&one, &ticket, MPI_LONG, job.last(), address, MPI_SUM, window.get());
      MPI_Win_flush(job.last(), window.get());
      expect(std::exchange(last, ticket) < ticket, "a thread's tickets ascend");
    }
  };
  std::array threads = {std::thread(add), std::thread(add)};
  for (std::thread& thread : threads) thread.join();
  MPI_Win_unlock_all(window.get());
  window.settle(job.rank);
  expect_equal(counter, job.rank == job.last() ? 2 * additions * job.size : 0, "the counter");
  MPI_Win_detach(window.get(), &counter);
}

}  // namespace

Cases window_limit_cases() {
  return {
      {"window-limits", "pairs and rare types accumulate", pairs_and_rare_types_accumulate},
      {"window-limits", "every pair type finds its extremes", every_pair_type_finds_its_extremes},
      {"window-limits", "both sides may have gaps", both_sides_of_an_access_may_have_gaps},
      {"window-limits", "a wrong access is an error",
       a_wrong_access_is_an_error_and_touches_nothing},
      {"window-limits", "swaps contend within a node", swaps_contend_in_a_window_of_one_node},
      {"window-threads", "threads share a dynamic window", threads_share_a_dynamic_window},
  };
}

}  // namespace weft::mpi_test
