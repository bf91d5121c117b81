#include "tests/bench/placement.hpp"

#include <fcntl.h>
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "tests/mpi/payload.hpp"

namespace weft::bench {

Placement::Placement(const std::string& path) {
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  mpi_test::expect(file >= 0 && ::ftruncate(file, sizeof *line_) == 0, "the shared file opens");
  void* mapped = ::mmap(nullptr, sizeof *line_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  mpi_test::expect(mapped != MAP_FAILED, "the shared file is mapped");
  ::close(file);
  line_ = static_cast<std::atomic<std::uint64_t>*>(mapped);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  turn_ = rank;
}

Placement::~Placement() { ::munmap(line_, sizeof *line_); }

bool Placement::is_near() {
  constexpr int trips = 200;
  const double deadline = MPI_Wtime() + 60;
  double least = 1;
  for (int batch = 0; batch < 5; ++batch) {
    const double start = MPI_Wtime();
    for (int trip = 0; trip < trips; ++trip, turn_ += 2) {
      for (std::uint32_t spins = 1; line_->load(std::memory_order_acquire) != turn_; ++spins) {
        if (spins % (1U << 20) == 0) mpi_test::expect(MPI_Wtime() < deadline, "the peer answers");
      }
      line_->store(turn_ + 1, std::memory_order_release);
    }
    least = std::min(least, MPI_Wtime() - start);
  }
  return least / (2 * trips) < 110e-9;
}

}  // namespace weft::bench
