#include "tests/bench/measure.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "tests/mpi/numbers.hpp"

namespace weft::bench {
namespace {

enum Tag : int { data_tag, acknowledgement_tag, control_tag, first_waiting_tag };

constexpr std::size_t batches = 9;
constexpr std::size_t page_size = 4096;
constexpr std::size_t largest_window = 64;
constexpr std::size_t window_bytes = 64 << 20;

void send(const void* buffer, std::size_t size, int to, int tag) {
  MPI_Send(buffer, static_cast<int>(size), MPI_BYTE, to, tag, MPI_COMM_WORLD);
}

void receive(void* buffer, std::size_t size, int from, int tag) {
  MPI_Recv(buffer, static_cast<int>(size), MPI_BYTE, from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// One empty message of a tag of its own for each request.
std::vector<MPI_Request> start_waiting(std::size_t depth, int partner, bool sending) {
  std::vector<MPI_Request> requests(depth);
  int tag = first_waiting_tag;
  for (MPI_Request& request : requests) {
    if (sending) {
      MPI_Isend(nullptr, 0, MPI_BYTE, partner, tag++, MPI_COMM_WORLD, &request);
    } else {
      MPI_Irecv(nullptr, 0, MPI_BYTE, partner, tag++, MPI_COMM_WORLD, &request);
    }
  }
  return requests;
}

double latency_behind(const Pair& pair, std::size_t depth, int partner, bool sends_first) {
  std::vector<MPI_Request> early = start_waiting(depth, partner, sends_first);
  const double latency = pair.latency(8);
  std::vector<MPI_Request> late = start_waiting(depth, partner, !sends_first);
  mpi_test::wait_all(early);
  mpi_test::wait_all(late);
  return latency;
}

}  // namespace

Pages touched_pages(std::size_t size) {
  const std::size_t rounded = (size / page_size + 1) * page_size;
  Pages pages(static_cast<char*>(std::aligned_alloc(page_size, rounded)), &std::free);
  mpi_test::expect(pages != nullptr, "the buffer is allocated");
  std::memset(pages.get(), 1, rounded);
  return pages;
}

Pair::Pair(double seconds) : seconds_(seconds) {
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &last_);
  --last_;
  mpi_test::expect(last_ > 0, "the job has two ranks or more");
  partner_ = last_ - rank_;
}

double Pair::time_of_batches(const std::function<void(std::size_t)>& batch) const {
  // Both ranks go by the first one's clock, so that they agree when to stop.
  const auto time_batch = [&](std::size_t steps) {
    const double start = MPI_Wtime();
    batch(steps);
    double elapsed = MPI_Wtime() - start;
    if (is_first()) {
      send(&elapsed, sizeof elapsed, partner_, control_tag);
    } else {
      receive(&elapsed, sizeof elapsed, partner_, control_tag);
    }
    return elapsed;
  };

  // Finding the batch's length is also the warm-up, in which connections are made.
  std::size_t steps = 1;
  for (double warm = 0; warm < seconds_ / 4;) {
    const double elapsed = time_batch(steps);
    warm += std::min(elapsed, seconds_ / 8);
    if (elapsed < seconds_ / batches / 2) steps *= 2;
  }

  std::vector<double> times;
  double spent = 0;
  while (times.size() < 3 || spent < seconds_) {
    times.push_back(time_batch(steps));
    spent += times.back();
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2] / static_cast<double>(steps);
}

double Pair::latency(std::size_t size) const {
  if (!takes_part()) return 0;
  const Pages outgoing = touched_pages(size);
  const Pages incoming = touched_pages(size);
  const double round_trip = time_of([&] {
    if (is_first()) send(outgoing.get(), size, partner_, data_tag);
    receive(incoming.get(), size, partner_, data_tag);
    if (!is_first()) send(outgoing.get(), size, partner_, data_tag);
  });
  return round_trip / 2 * 1e6;
}

double Pair::barrier() const {
  return 1e6 * time_of([] { MPI_Barrier(MPI_COMM_WORLD); });
}

double Pair::allreduce(std::size_t size) const {
  const Pages input = touched_pages(size);
  const Pages sums = touched_pages(size);
  return 1e6 * time_of([&] {
           MPI_Allreduce(input.get(), sums.get(), static_cast<int>(size / sizeof(double)),
                         MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
         });
}

double Pair::rate(std::size_t size) const {
  if (!takes_part()) return 0;
  const std::size_t window = std::clamp<std::size_t>(window_bytes / (size + 1), 2, largest_window);
  const int count = static_cast<int>(size);
  // As in the OSU benchmarks, all of a window's messages use one buffer.
  const Pages buffer = touched_pages(size);
  std::vector<MPI_Request> requests(window);
  MPI_Status* volatile no_statuses = MPI_STATUSES_IGNORE;  // GCC takes MPICH's for an empty array.
  const double elapsed = time_of([&] {
    for (MPI_Request& request : requests) {
      if (is_first()) {
        MPI_Isend(buffer.get(), count, MPI_BYTE, partner_, data_tag, MPI_COMM_WORLD, &request);
      } else {
        MPI_Irecv(buffer.get(), count, MPI_BYTE, partner_, data_tag, MPI_COMM_WORLD, &request);
      }
    }
    MPI_Waitall(static_cast<int>(window), requests.data(), no_statuses);
    if (is_first()) {
      receive(nullptr, 0, partner_, acknowledgement_tag);
    } else {
      send(nullptr, 0, partner_, acknowledgement_tag);
    }
  });
  return static_cast<double>(window) / elapsed;
}

double Pair::latency_behind_posted(std::size_t depth) const {
  return takes_part() ? latency_behind(*this, depth, partner_, false) : 0;
}

double Pair::latency_behind_unexpected(std::size_t depth) const {
  return takes_part() ? latency_behind(*this, depth, partner_, true) : 0;
}

void rest_until_all_arrive() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  constexpr useconds_t longest_nap = 50'000;
  int done = 0;
  for (useconds_t nap = 50; done == 0; nap = std::min(nap + nap / 4, longest_nap)) {
    usleep(nap);
    // MPI libraries advance a collective only every few calls.
    for (int i = 0; i < 16 && done == 0; ++i) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
}

}  // namespace weft::bench
