// Cases about when data moves: roots, sizes, and what ranks do around a broadcast.
#include <unistd.h>

#include <array>
#include <cstdio>

#include "tests/bcast/cases.hpp"
#include "tests/mpi/payload.hpp"

namespace weft::bcast_test {
namespace {

using mpi_test::expect;

constexpr std::size_t mebibyte = 1 << 20;
constexpr std::size_t five_fragments = 20'000;

void roots_take_turns(const Job& job) {
  constexpr std::array<std::size_t, 7> sizes = {1, 8, 1024, 4044, 4045, 9000, 70'001};
  for (std::size_t round = 0; round < job.rounds; ++round) {
    checked_broadcast(sizes[round % sizes.size()], static_cast<int>(round % job.size), round);
  }
}

void kibibytes_take_turns(const Job& job) {
  for (std::size_t round = 0; round < job.rounds; ++round) {
    checked_broadcast(1024, static_cast<int>(round % job.size), round);
  }
}

void messages_exceed_the_window(const Job& job) {
  checked_broadcast(0, 0, 1);
  checked_broadcast(3 * mebibyte + 1, job.last(), 2);
  checked_broadcast(mebibyte + 7, 0, 3);
}

void the_root_goes_into_a_barrier(const Job& job) {
  for (int root = 0; root < job.size; ++root) {
    checked_broadcast(100, root, root);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

/// The root makes no MPI call until every other rank has said, by a file, that it has the data.
void the_root_computes(const Job& job) {
  static int turn = 0;
  const auto mark = [&, now = ++turn](int rank) {
    return job.folder + "/arrived-" + std::to_string(now) + "-" + std::to_string(rank);
  };
  checked_broadcast(five_fragments, job.last(), turn);
  if (job.rank != job.last()) {
    std::FILE* file = std::fopen(mark(job.rank).c_str(), "w");
    return expect(file != nullptr && std::fclose(file) == 0, "the folder is writable");
  }
  for (int rank = 0, naps = 0; rank < job.last();) {
    if (::access(mark(rank).c_str(), F_OK) == 0) {
      ++rank;
    } else {
      expect(++naps < 12'000, "the data arrives while the root computes");
      ::usleep(5000);
    }
  }
}

/// As the last argument, the root goes straight into MPI_Finalize.
void the_root_says_its_last(const Job& job) { checked_broadcast(five_fragments, job.last(), 9); }

/// The root comes to the broadcast only after a transfer that needs a rank waiting in it.
void a_large_isend_is_outstanding(const Job& job) {
  for (const bool waiter_sends : {true, false}) {
    mpi_test::Payload large(4 * mebibyte);
    const bool sends = (job.rank == 0) == waiter_sends;
    if (sends) large.fill(5);
    MPI_Request request = MPI_REQUEST_NULL;
    if (job.rank == 0 || job.rank == job.last()) {
      const int partner = job.last() - job.rank;
      request = sends ? large.start_send(partner, 0) : large.start_receive(partner, 0);
    }
    if (job.rank == job.last()) MPI_Wait(&request, MPI_STATUS_IGNORE);
    checked_broadcast(64, job.last(), 6);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (job.rank == 0 || job.rank == job.last()) large.check(5);
  }
}

std::size_t resident_bytes() {
  std::size_t pages = 0;
  std::FILE* file = std::fopen("/proc/self/statm", "r");
  expect(file != nullptr && std::fscanf(file, "%*u %zu", &pages) == 1, "statm is readable");
  std::fclose(file);
  return pages * ::getpagesize();
}

void one_receiver_is_very_slow(const Job& job) {
  const std::size_t before = resident_bytes();
  for (std::size_t round = 0; round < 640; ++round) {  // 40 MiB in all.
    if (job.rank == job.last() && round % 320 == 1) ::usleep(400'000);
    checked_broadcast(mebibyte / 16, 0, round);
    expect(resident_bytes() < before + 16 * mebibyte, "memory stays bounded");
  }
}

}  // namespace

Cases traffic_cases() {
  return {{"rotating", roots_take_turns},          {"kibibytes", kibibytes_take_turns},
          {"large", messages_exceed_the_window},   {"barrier", the_root_goes_into_a_barrier},
          {"compute", the_root_computes},          {"last", the_root_says_its_last},
          {"isend", a_large_isend_is_outstanding}, {"slow", one_receiver_is_very_slow}};
}

}  // namespace weft::bcast_test
