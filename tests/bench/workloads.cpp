#include "tests/bench/workloads.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>
#include <vector>

#include "tests/bench/measure.hpp"
#include "tests/mpi/numbers.hpp"

namespace weft::bench {
namespace {

constexpr int first_tag = 100;

/// Two buffers that a rank exchanges with its partner, as a stencil code does its halo.
class Halo {
 public:
  /// A message is `count` of `type`, which span `extent` bytes. Each of the two buffers has `slots`
  /// such spans, which are used in turn.
  struct Shape {
    std::size_t extent;
    std::size_t slots = 1;
    MPI_Datatype type = MPI_BYTE;
    int count = static_cast<int>(extent);
    int tag = first_tag;
  };

  Halo(const Pair& pair, const Shape& shape)
      : shape_(shape),
        partner_(pair.partner()),
        outgoing_(touched_pages(shape.extent * shape.slots)),
        incoming_(touched_pages(shape.extent * shape.slots)) {}

  void exchange(double seconds_of_work = 0) {
    const std::size_t offset = step_ % shape_.slots * shape_.extent;
    const auto value = static_cast<char>(++step_);
    std::memset(outgoing_.get() + offset, value, shape_.extent);
    std::array<MPI_Request, 2> requests{};
    std::array<MPI_Status, 2> statuses;
    MPI_Irecv(incoming_.get() + offset, shape_.count, shape_.type, partner_, shape_.tag,
              MPI_COMM_WORLD, requests.data());
    MPI_Isend(outgoing_.get() + offset, shape_.count, shape_.type, partner_, shape_.tag,
              MPI_COMM_WORLD, &requests[1]);
    if (seconds_of_work > 0) {
      for (const double end = MPI_Wtime() + seconds_of_work; MPI_Wtime() < end;) {
      }
    }
    MPI_Waitall(2, requests.data(), statuses.data());
    check(incoming_.get() + offset, value);
  }

 private:
  // It reads each cache line. Only some of a derived type's hold data.
  void check(const char* data, char value) const {
    std::size_t right = 0;
    for (std::size_t at = 0; at < shape_.extent; at += 64) right += data[at] == value ? 1 : 0;
    const std::size_t lines = (shape_.extent + 63) / 64;
    if (right < (shape_.type == MPI_BYTE ? lines : lines / 2))
      mpi_test::expect(false, "the data is right");
  }

  Shape shape_;
  int partner_;
  std::size_t step_ = 0;
  Pages outgoing_;
  Pages incoming_;
};

double time_exchange(const Pair& pair, const Halo::Shape& shape, double seconds_of_work = 0) {
  if (!pair.takes_part()) return 0;
  Halo halo(pair, shape);
  // Each slot's first use registers it.
  for (std::size_t slot = 0; slot < shape.slots; ++slot) halo.exchange();
  return 1e6 * pair.time_of([&] { halo.exchange(seconds_of_work); });
}

double time_strided(const Pair& pair, std::size_t size, int block) {
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_vector(static_cast<int>(size / block), block / 8, block / 4, MPI_DOUBLE, &made);
  const mpi_test::Datatype type(made);
  return time_exchange(pair, {.extent = 2 * size, .type = type.get(), .count = 1});
}

double time_threads(const Pair& pair, std::size_t size) {
  constexpr int thread_count = 4;
  constexpr std::size_t exchanges_per_step = 16;  // So that starting the threads counts for little.
  int level = 0;
  MPI_Query_thread(&level);
  mpi_test::expect(level == MPI_THREAD_MULTIPLE, "MPI takes calls from several threads");
  if (!pair.takes_part()) return 0;
  std::vector<Halo> halos;
  halos.reserve(thread_count);
  for (int i = 0; i < thread_count; ++i)
    halos.emplace_back(pair, Halo::Shape{.extent = size, .tag = first_tag + i});
  const double step = pair.time_of_batches([&](std::size_t steps) {
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (Halo& halo : halos) {
      threads.emplace_back([&halo, steps] {
        for (std::size_t i = 0; i < steps * exchanges_per_step; ++i) halo.exchange();
      });
    }
  });
  return 1e6 * step / exchanges_per_step;
}

// Each sender has a few messages under way, and the receiver takes them as they come.
double incast_rate(std::size_t size, double seconds) {
  constexpr std::size_t window = 8;
  constexpr double expected_rate = 1e9;
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const std::size_t senders = ranks - 1;
  const std::size_t slots = rank == 0 ? window * senders : window;
  const auto rounds =
      2 + static_cast<std::size_t>(seconds * expected_rate) / (size * window * senders);
  const Pages buffer = touched_pages(size * slots);
  const auto stream = [&](std::size_t messages) {
    std::vector<MPI_Request> requests(slots, MPI_REQUEST_NULL);
    for (std::size_t i = 0; i < messages; ++i) {
      int slot = static_cast<int>(i);
      if (i >= slots)
        MPI_Waitany(static_cast<int>(slots), requests.data(), &slot, MPI_STATUS_IGNORE);
      char* const data = buffer.get() + size * slot;
      if (rank == 0) {
        MPI_Irecv(data, static_cast<int>(size), MPI_BYTE, MPI_ANY_SOURCE, first_tag, MPI_COMM_WORLD,
                  &requests[slot]);
      } else {
        MPI_Isend(data, static_cast<int>(size), MPI_BYTE, 0, first_tag, MPI_COMM_WORLD,
                  &requests[slot]);
      }
    }
    mpi_test::wait_all(requests);
  };
  stream(4 * slots);  // In which connections are made and buffers registered.
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  MPI_Barrier(MPI_COMM_WORLD);  // So that nothing is sent before the clock runs.
  stream(rounds * slots);
  const double rate = static_cast<double>(rounds * slots * size) / (MPI_Wtime() - start) / 1e6;
  MPI_Barrier(MPI_COMM_WORLD);
  return rate;
}

}  // namespace

std::optional<double> measure_workload(const std::string& figure, std::size_t size,
                                       double seconds) {
  constexpr std::size_t rotated_bytes = 64 << 20;
  constexpr double copy_rate = 2e9;
  const Pair pair(seconds);
  if (figure == "exchange") return time_exchange(pair, {size});
  if (figure == "rotating")
    return time_exchange(pair, {size, std::max<std::size_t>(rotated_bytes / size, 1)});
  if (figure == "column") return time_strided(pair, size, 8);
  if (figure == "vector") return time_strided(pair, size, 32);
  if (figure == "rows") return time_strided(pair, size, 1024);
  if (figure == "overlap")
    return time_exchange(pair, {size}, static_cast<double>(size) / copy_rate);
  if (figure == "threads") return time_threads(pair, size);
  if (figure == "incast") return incast_rate(size, seconds);
  return std::nullopt;
}

}  // namespace weft::bench
