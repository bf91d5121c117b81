// Cases about what MPI promises: datatypes, communicators, threads and errors.
#include <array>
#include <numeric>
#include <thread>
#include <vector>

#include "tests/bcast/cases.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::bcast_test {
namespace {

using mpi_test::expect_equal;

constexpr int numbers = 3000;

/// A way to describe `numbers` ints in an array of twice as many.
struct Layout {
  MPI_Datatype type = MPI_INT;
  int count = 1;
  int (*place)(int index) = [](int index) { return index; };
  bool from_bottom = false;
};

std::vector<Layout> make_layouts(int* array) {
  std::vector<Layout> layouts(7);
  layouts[0].count = numbers;
  MPI_Type_contiguous(numbers, MPI_INT, &layouts[1].type);

  layouts[2].place = layouts[3].place = [](int index) { return 2 * index; };
  MPI_Type_vector(numbers, 1, 2, MPI_INT, &layouts[2].type);
  layouts[3].count = numbers;
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &layouts[3].type);

  // It has no gap, and yet it cannot be sent in place.
  layouts[4].place = [](int index) { return numbers - 1 - index; };
  std::vector<int> backwards(numbers);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  MPI_Type_create_indexed_block(numbers, 1, backwards.data(), MPI_INT, &layouts[4].type);

  layouts[5].place = [](int index) { return index + 5; };
  const int lower_bound = 5;
  MPI_Type_indexed(1, &numbers, &lower_bound, MPI_INT, &layouts[5].type);

  layouts[6].from_bottom = true;
  MPI_Aint address = 0;
  MPI_Get_address(array, &address);
  MPI_Type_create_hindexed(1, &numbers, &address, MPI_INT, &layouts[6].type);

  for (std::size_t i = 1; i < layouts.size(); ++i) MPI_Type_commit(&layouts[i].type);
  return layouts;
}

void a_predefined_type_has_a_gap(const Job& job) {
  struct Pair {
    short value;
    int index;
  };
  std::array<Pair, 2> pairs = {};
  if (job.rank == 0) pairs = {{{1, 2}, {3, 4}}};
  MPI_Bcast(pairs.data(), 2, MPI_SHORT_INT, 0, MPI_COMM_WORLD);
  expect_equal(pairs[1].value * 10 + pairs[1].index, 34, "the second pair");
}

void ranks_pass_different_types(const Job& job) {
  std::vector<int> array(2 * numbers);
  std::vector<Layout> layouts = make_layouts(array.data());
  for (int round = 0; round < 2 * static_cast<int>(layouts.size()); ++round) {
    const int root = round / static_cast<int>(layouts.size()) * job.last();
    const Layout& layout = layouts[(round + job.rank) % layouts.size()];
    std::vector<int> expected(array.size(), -job.rank);
    std::copy(expected.begin(), expected.end(), array.begin());
    for (int i = 0; i < numbers; ++i) expected[layout.place(i)] = round * numbers + i + 1;
    if (job.rank == root) std::copy(expected.begin(), expected.end(), array.begin());
    MPI_Bcast(layout.from_bottom ? MPI_BOTTOM : array.data(), layout.count, layout.type, root,
              MPI_COMM_WORLD);
    mpi_test::expect(array == expected, "the numbers are in their places and nowhere else");
  }
  for (std::size_t i = 1; i < layouts.size(); ++i) MPI_Type_free(&layouts[i].type);
  a_predefined_type_has_a_gap(job);
}

std::vector<MPI_Comm> duplicates(std::size_t count) {
  std::vector<MPI_Comm> comms(count);
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  return comms;
}

/// More of them than a process may have multicast groups.
void many_communicators_are_alive(const Job& job) {
  std::vector<MPI_Comm> comms = duplicates(20);
  for (std::size_t round = 0; round < 10 * comms.size(); ++round) {
    checked_broadcast(500, static_cast<int>(round % job.size), round, comms[round % comms.size()]);
  }
  comms.pop_back();  // MPI_Finalize must cope with it.
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

void communicators_are_freed_and_made_again(const Job& job) {
  for (int round = 0; round < 20; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    const int colour = round % 3 == 0 ? 0 : (job.rank + round) % job.size < job.size - 2;
    MPI_Comm_split(MPI_COMM_WORLD, colour, (job.rank + round) % job.size, &comm);
    int size = 0;
    MPI_Comm_size(comm, &size);
    checked_broadcast(6000, round % size, round + colour, comm);
    MPI_Comm_free(&comm);
  }
}

void threads_use_distinct_communicators(const Job& job) {
  std::vector<MPI_Comm> comms = duplicates(3);
  std::vector<std::jthread> threads;
  threads.reserve(comms.size());
  for (std::size_t thread = 0; thread < comms.size(); ++thread) {
    threads.emplace_back([&, thread] {
      for (std::size_t round = 0; round < job.rounds; ++round) {
        checked_broadcast(1 + round * 301, static_cast<int>((round + thread) % job.size),
                          mpi_test::key_of({thread, round}), comms[thread]);
      }
      MPI_Comm_free(&comms[thread]);
    });
  }
}

void an_intercommunicator_goes_to_the_host(const Job& job) {
  const int side = job.rank % 2;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm both = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, side, job.rank, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - side, 7, &both);
  int value = job.rank == 0 ? 42 : 0;
  MPI_Bcast(&value, 1, MPI_INT, side == 1 ? 0 : job.rank == 0 ? MPI_ROOT : MPI_PROC_NULL, both);
  expect_equal(value, side == 1 || job.rank == 0 ? 42 : 0, "the other side's value");
  MPI_Comm_free(&both);
  MPI_Comm_free(&half);
}

void wrong_arguments_are_errors(const Job& job) {
  MPI_Comm comm = duplicates(1)[0];
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  std::array<int, 4> values = {};
  const auto outcome = [&](int count, int root) {
    int kind = 0;
    MPI_Error_class(MPI_Bcast(values.data(), count, MPI_INT, root, comm), &kind);
    return kind;
  };
  expect_equal(outcome(1, job.size), MPI_ERR_ROOT, "a root that is no rank");
  expect_equal(outcome(-1, 0), MPI_ERR_COUNT, "a negative count");
  values[3] = job.rank;
  expect_equal(outcome(job.rank == 1 ? 3 : 4, 0), job.rank == 1 ? MPI_ERR_TRUNCATE : MPI_SUCCESS,
               "a count that is too small");
  expect_equal(values[3], job.rank == 1 ? 1 : 0, "the number after a short buffer");
  checked_broadcast(100, 1, 1, comm);
  MPI_Comm_free(&comm);
}

/// The root's one element is larger than MPI_Pack can handle; the others pass many.
void a_message_exceeds_two_gibibytes(const Job& job) {
  constexpr int count = (1 << 28) + 1;
  std::vector<std::int64_t> array(count + 1, -1);
  MPI_Datatype whole = MPI_DATATYPE_NULL;
  const int lower_bound = 1;
  MPI_Type_indexed(1, &count, &lower_bound, MPI_INT64_T, &whole);
  MPI_Type_commit(&whole);
  for (const int root : {0, 1}) {
    if (job.rank == root) std::iota(array.begin() + 1, array.end(), root);
    if (job.rank == 0) {
      MPI_Bcast(array.data(), 1, whole, root, MPI_COMM_WORLD);
    } else {
      MPI_Bcast(&array[1], count, MPI_INT64_T, root, MPI_COMM_WORLD);
    }
    for (int i = 0; i < count; i += 64) expect_equal(array[i + 1], root + i, "an element");
  }
  MPI_Type_free(&whole);
}

}  // namespace

Cases semantics_cases() {
  return {{"types", ranks_pass_different_types},
          {"many", many_communicators_are_alive},
          {"remade", communicators_are_freed_and_made_again},
          {"threads", threads_use_distinct_communicators},
          {"inter", an_intercommunicator_goes_to_the_host},
          {"errors", wrong_arguments_are_errors},
          {"huge", a_message_exceeds_two_gibibytes}};
}

}  // namespace weft::bcast_test
