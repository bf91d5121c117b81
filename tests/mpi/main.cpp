// Data-checked MPI traffic. Starting a job costs more than most cases, so one job runs many:
//
//   mpi_cases-<mpi> [largest=BYTES] [rounds=N] [seed=N] [meanwhile=COMMAND] GROUP...
//
// `all` stands for the groups that every MPI must pass on any transport.

#include <algorithm>
#include <cstdio>
#include <string_view>

#include "tests/mpi/job.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {
namespace {

using Groups = std::vector<std::string>;

Cases every_case() {
  Cases cases;
  for (const auto list : {message_cases, matching_cases, datatype_cases, collective_cases,
                          window_cases, atomic_cases, thread_cases, runtime_fault_cases,
                          request_cases, layout_cases, window_limit_cases, one_sided_cases}) {
    for (const Case& one : list()) cases.push_back(one);
  }
  return cases;
}

void read_word(const std::string& word, Job& job, Groups& groups) {
  const std::string value = word.substr(word.find('=') + 1);
  if (word.starts_with("largest=")) {
    job.largest = std::stoull(value);
  } else if (word.starts_with("rounds=")) {
    job.rounds = std::stoull(value);
  } else if (word.starts_with("seed=")) {
    job.seed = std::stoull(value);
  } else if (word.starts_with("meanwhile=")) {
    job.meanwhile = value;
  } else if (word == "all") {
    groups.insert(groups.end(), {"sizes", "messages", "matching", "probes", "types", "persistent",
                                 "collectives", "windows", "atomics"});
  } else {
    groups.push_back(word);
  }
}

void run_group(const std::string& group, const Job& job) {
  bool found = false;
  for (const Case& one : every_case()) {
    if (group != one.group) continue;
    found = true;
    if (job.rank == 0) std::printf("%s: %s\n", one.group, one.sentence);
    std::fflush(stdout);
    const double start = MPI_Wtime();
    one.run(job);
    MPI_Barrier(MPI_COMM_WORLD);
    if (job.rank == 0) std::printf("  ok in %.2f s\n", MPI_Wtime() - start);
  }
  expect(found, "every argument names a group");
}

int run_job(int argc, char** argv) {
  Job job;
  Groups groups;
  for (int i = 1; i < argc; ++i) read_word(argv[i], job, groups);

  const bool threaded = std::ranges::any_of(
      groups, [](const std::string& group) { return group.ends_with("threads"); });
  const int wanted = threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  int provided = 0;
  MPI_Init_thread(&argc, &argv, wanted, &provided);
  expect(provided >= wanted, "the thread level is granted");
  MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &job.size);
  expect(job.size >= 2, "the job has two ranks or more");

  for (const std::string& group : groups) run_group(group, job);
  MPI_Finalize();
  if (job.rank == 0) std::printf("Passed on %d ranks with seed %lu\n", job.size, job.seed);
  return 0;
}

}  // namespace
}  // namespace weft::mpi_test

int main(int argc, char** argv) { return weft::mpi_test::run_job(argc, argv); }
