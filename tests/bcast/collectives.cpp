// Cases about barrier, allreduce and allgather, and about broadcasts that do not block.
#include <array>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "tests/bcast/cases.hpp"
#include "tests/mpi/payload.hpp"

#if OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#define MPI_Bcast_init MPIX_Bcast_init
#endif

namespace weft::bcast_test {
namespace {

using mpi_test::expect;
using mpi_test::expect_equal;

struct Ranks {
  explicit Ranks(MPI_Comm handle) : comm(handle) {
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
  }
  MPI_Comm comm;
  int rank = 0;
  int size = 0;
};

/// x -> factor * x + term. Composing them is associative, and does not commute.
struct Line {
  unsigned factor, term;
  bool operator==(const Line&) const = default;
};

void compose(void* in, void* in_out, int* count, MPI_Datatype*) {
  const Line* outer = static_cast<Line*>(in);
  Line* inner = static_cast<Line*>(in_out);
  for (int i = 0; i < *count; ++i) {
    inner[i] = {outer[i].factor * inner[i].factor, outer[i].factor * inner[i].term + outer[i].term};
  }
}

/// `operand(rank, index)` gives the operands.
template <typename T, typename Operand>
std::vector<T> reduced(const Ranks& ranks, int count, MPI_Datatype type, MPI_Op op, bool in_place,
                       Operand operand) {
  std::vector<T> input(count);
  for (int i = 0; i < count; ++i) input[i] = operand(ranks.rank, i);
  std::vector<T> result = in_place ? input : std::vector<T>(count);
  expect_equal(MPI_Allreduce(in_place ? MPI_IN_PLACE : input.data(), result.data(), count, type, op,
                             ranks.comm),
               MPI_SUCCESS, "MPI_Allreduce's result");
  return result;
}

void sum_integers(const Ranks& ranks, int count, bool in_place) {
  const auto sums = reduced<int>(ranks, count, MPI_INT, MPI_SUM, in_place,
                                 [](int rank, int i) { return rank + i; });
  for (int i = 0; i < count; ++i)
    expect_equal(sums[i], ranks.size * i + ranks.size * (ranks.size - 1) / 2, "a sum");
}

void compose_lines(const Ranks& ranks, int count, bool in_place) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_OP_NULL;
  MPI_Type_contiguous(2, MPI_UNSIGNED, &type);
  MPI_Type_commit(&type);
  MPI_Op_create(compose, 0, &op);
  const auto line_of = [](unsigned rank, unsigned i) {
    return Line{3 + 2 * (rank + i), 1 + rank * rank};
  };
  const auto lines = reduced<Line>(ranks, count, type, op, in_place, line_of);
  for (int i = 0, one = 1; i < count; i += 1 + count / 50) {
    Line expected{1, 0};
    for (int rank = ranks.size; rank-- > 0;) {
      Line outer = line_of(rank, i);
      compose(&outer, &expected, &one, &type);
    }
    expect(lines[i] == expected, "an operation that does not commute keeps the ranks' order");
  }
  MPI_Op_free(&op);
  MPI_Type_free(&type);
}

void find_a_maximum_and_its_place(const Ranks& ranks) {
  struct Pair {
    double value;
    int rank;
  };
  const auto best =
      reduced<Pair>(ranks, 3, MPI_DOUBLE_INT, MPI_MAXLOC, false, [&](int rank, int i) {
        return Pair{rank == i % ranks.size ? 1.0 : 0.0, rank};
      });
  expect_equal(best[2].rank, 2 % ranks.size, "the place of a maximum");
}

/// Odd ranks receive with gaps, and every third sends with them.
void gather_integers(const Ranks& ranks, int count, bool in_place) {
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  const int input_step = ranks.rank % 3 == 0 ? 2 : 1;
  const int step = 1 + ranks.rank % 2;
  std::vector<int> input(count * input_step, -2);
  std::vector<int> result(count * step * ranks.size + 1, -1);
  std::vector<int> expected = result;
  for (int i = 0; i < count * ranks.size; ++i) expected[i * step] = i;
  for (int i = 0, value = ranks.rank * count; i < count; ++i, ++value)
    (in_place ? result[value * step] : input[i * input_step]) = value;
  MPI_Allgather(in_place ? MPI_IN_PLACE : input.data(), count, input_step == 2 ? spaced : MPI_INT,
                result.data(), count, step == 2 ? spaced : MPI_INT, ranks.comm);
  expect(result == expected, "the blocks are in their places and nowhere else");
  MPI_Type_free(&spaced);
}

/// All ranks of these tests have one clock.
void pass_a_barrier(const Ranks& ranks) {
  const auto now = [] { return std::chrono::steady_clock::now().time_since_epoch().count(); };
  long long last_arrival = now();
  MPI_Barrier(ranks.comm);
  const long long departure = now();
  MPI_Allreduce(MPI_IN_PLACE, &last_arrival, 1, MPI_LONG_LONG, MPI_MAX, ranks.comm);
  expect(departure >= last_arrival, "nobody leaves a barrier before all have come");
}

void call_each_collective(const Ranks& ranks, int count, bool in_place) {
  sum_integers(ranks, count, in_place);
  compose_lines(ranks, count, !in_place);
  gather_integers(ranks, 1 + count / ranks.size, in_place);
  checked_broadcast(count, count % ranks.size, count, ranks.comm);
}

void call_at_many_sizes(const Ranks& ranks) {
  bool in_place = ranks.size % 2 == 0;
  for (const int count : {1, 13, 700, 20'001})
    call_each_collective(ranks, count, in_place = !in_place);
  find_a_maximum_and_its_place(ranks);
}

void all_four_at_many_sizes(const Job&) { call_at_many_sizes(Ranks(MPI_COMM_WORLD)); }

void barriers_hold_everyone(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; ++round) pass_a_barrier(Ranks(MPI_COMM_WORLD));
}

/// Each split gives two sizes. Every other one also shuffles the ranks.
void every_number_and_order_of_ranks(const Job& job) {
  for (int first = 0; first <= job.size / 2; ++first) {
    MPI_Comm part = MPI_COMM_NULL;
    const int key =
        first % 2 == 0 ? job.rank
                       : static_cast<int>(mpi_test::key_of({0ULL + first, 0ULL + job.rank}) % 1000);
    MPI_Comm_split(MPI_COMM_WORLD, job.rank < first ? 0 : 1, key, &part);
    call_at_many_sizes(Ranks(part));
    pass_a_barrier(Ranks(part));
    MPI_Comm_free(&part);
  }
}

void long_calls(const Job&) {
  for (const bool in_place : {false, true})
    call_each_collective(Ranks(MPI_COMM_WORLD), 300'001, in_place);
}

/// It prints them too, for a comparison of runs.
void sums_of_doubles_have_the_same_bits(const Job& job) {
  const Ranks ranks(MPI_COMM_WORLD);
  const auto sums = reduced<double>(ranks, 100, MPI_DOUBLE, MPI_SUM, false,
                                    [](int rank, int i) { return 1 / (0.1 + rank * 7 % 5 + i); });
  std::vector<double> first = sums;
  MPI_Bcast(first.data(), 100, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  expect(first == sums, "all ranks have the same bits");
  std::uint64_t key = 0;
  for (const double sum : sums) key = mpi_test::key_of({key, std::bit_cast<std::uint64_t>(sum)});
  if (job.rank == 0) std::printf("the bits are %llx\n", static_cast<unsigned long long>(key));
}

/// The last rank's part is needed by one that waits in a receive, or in a blocking collective.
void broadcasts_advance_in_other_calls(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; round += 4) {
    std::vector<mpi_test::Payload> payloads;
    std::vector<MPI_Request> requests(4);
    payloads.reserve(requests.size());
    for (std::size_t i = 0; i < requests.size(); ++i) payloads.emplace_back(i == 2 ? 5000 : 8 + i);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      const int root = static_cast<int>((round + i) % job.size);
      if (job.rank == root) payloads[i].fill(round + i);
      MPI_Ibcast(payloads[i].data(), payloads[i].count(), MPI_BYTE, root, MPI_COMM_WORLD,
                 &requests[i]);
    }
    if (round % 8 == 4) sum_integers(Ranks(MPI_COMM_WORLD), 2, false);
    if (job.rank != job.last())
      MPI_Recv(nullptr, 0, MPI_BYTE, job.rank + 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    mpi_test::wait_all(requests);
    if (job.rank != 0) MPI_Send(nullptr, 0, MPI_BYTE, job.rank - 1, 0, MPI_COMM_WORLD);
    for (std::size_t i = 0; i < requests.size(); ++i) payloads[i].check(round + i);
  }
}

/// They outlive their type.
void persistent_broadcasts_start_in_any_order(const Job& job) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Type_vector(3, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  std::array<std::array<int, 5>, 2> values{};
  std::array<MPI_Request, 2> requests{};
  MPI_Bcast_init(values[0].data(), 1, spaced, 0, comm, MPI_INFO_NULL, &requests[0]);
  MPI_Bcast_init(values[1].data(), 3, MPI_INT, job.last(), comm, MPI_INFO_NULL, &requests[1]);
  MPI_Type_free(&spaced);
  for (int round = 1; round <= static_cast<int>(job.rounds); ++round) {
    values = {};
    if (job.rank == 0) values[0] = {round, 0, 2, 0, 3};
    if (job.rank == job.last()) values[1] = {-round, 4, 5};
    for (const int turn : {0, 1}) MPI_Start(&requests[(job.rank + turn) % 2]);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    expect(values == decltype(values){{{round, 0, 2, 0, 3}, {-round, 4, 5}}},
           "each request has its own data");
  }
  for (MPI_Request& request : requests) MPI_Request_free(&request);
  MPI_Comm_free(&comm);
}

void many_short_lived_communicators(const Job& job) {
  for (int made = 0; made < 10; ++made) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (std::size_t round = 0; round < job.rounds; ++round)
      checked_broadcast(8, made % job.size, round, comm);
    MPI_Comm_free(&comm);
  }
}

void small_reductions(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; ++round) {
    round % 2 == 0 ? sum_integers(Ranks(MPI_COMM_WORLD), 2, false)
                   : static_cast<void>(MPI_Barrier(MPI_COMM_WORLD));
  }
}

void allgathers_of_a_kibibyte(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; ++round)
    gather_integers(Ranks(MPI_COMM_WORLD), 256, false);
}

/// It ends the job, since MPI_Finalize would wait for the missing rank.
void the_last_rank_dies(const Job& job) {
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.rank == job.last()) std::_Exit(0);
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(MPI_Barrier(MPI_COMM_WORLD), text.data(), &length);
  std::printf("MPI says: %s\n", text.data());
  std::fflush(stdout);
  std::_Exit(0);
}

}  // namespace

Cases collective_cases() {
  return {{"four", all_four_at_many_sizes},
          {"barriers", barriers_hold_everyone},
          {"splits", every_number_and_order_of_ranks},
          {"long", long_calls},
          {"bits", sums_of_doubles_have_the_same_bits},
          {"pending", broadcasts_advance_in_other_calls},
          {"persistent", persistent_broadcasts_start_in_any_order},
          {"short-lived", many_short_lived_communicators},
          {"reductions", small_reductions},
          {"allgathers", allgathers_of_a_kibibyte},
          {"death", the_last_rank_dies}};
}

}  // namespace weft::bcast_test
