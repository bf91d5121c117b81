// Windows that are used often enough to be reached directly, of every flavour.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <memory>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"
#include "tests/mpi/window.hpp"

namespace weft::mpi_test {
namespace {

constexpr std::array flavours = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE,
                                 MPI_WIN_FLAVOR_DYNAMIC};

void* new_pages(std::size_t size, void* place = nullptr) {
  void* pages = ::mmap(place, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (place != nullptr ? MAP_FIXED : 0), -1, 0);
  expect(pages != MAP_FAILED, "memory is mapped");
  return pages;
}

/// Zeroed bytes on each rank, under MPI_Win_lock_all. Its memory goes just before the window does.
class OpenWindow {
 public:
  OpenWindow(const Job& job, int flavour, std::size_t size)
      : flavour_(flavour), size_(size), starts_(job.size) {
    const auto bytes = static_cast<MPI_Aint>(size);
    if (flavour == MPI_WIN_FLAVOR_ALLOCATE) {
      MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory_, &window_);
      std::memset(memory_, 0, size);
    } else if (flavour == MPI_WIN_FLAVOR_CREATE) {
      MPI_Win_create(memory_ = new_pages(size), bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_);
    } else {
      MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window_);
      MPI_Win_attach(window_, memory_ = new_pages(size), bytes);
      MPI_Get_address(memory_, &starts_[job.rank]);
    }
    MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, starts_.data(), 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window_);
  }
  OpenWindow(const OpenWindow&) = delete;
  OpenWindow& operator=(const OpenWindow&) = delete;
  ~OpenWindow() {
    MPI_Win_unlock_all(window_);
    MPI_Barrier(MPI_COMM_WORLD);
    if (flavour_ != MPI_WIN_FLAVOR_ALLOCATE) ::munmap(memory_, size_);
    MPI_Win_free(&window_);
  }

  MPI_Win get() const { return window_; }
  MPI_Aint at(int rank, std::size_t offset = 0) const {
    return starts_[rank] + static_cast<MPI_Aint>(offset);
  }
  template <typename T>
  T* own() const {
    return static_cast<T*>(memory_);
  }
  /// Completes every rank's accesses.
  void settle() const {
    MPI_Win_flush_all(window_);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(window_);
  }

 private:
  int flavour_;
  std::size_t size_;
  void* memory_ = nullptr;
  std::vector<MPI_Aint> starts_;
  MPI_Win window_ = MPI_WIN_NULL;
};

void put_and_get_back(const Job& job, const OpenWindow& window, std::size_t size,
                      std::uint64_t key) {
  Payload source = filled(size, key + job.rank, 3);
  Payload sink(size, 5);
  const int count = source.count();
  const MPI_Aint place = window.at(job.next(), 1);
  MPI_Put(source.data(), count, MPI_BYTE, job.next(), place, count, MPI_BYTE, window.get());
  window.settle();
  expect(std::memcmp(window.own<char>() + 1, filled(size, key + job.previous()).data(), size) == 0,
         "a flushed put is in the target's memory");
  MPI_Get(sink.data(), count, MPI_BYTE, job.next(), place, count, MPI_BYTE, window.get());
  window.settle();
  sink.check(key + job.rank);
}

void use_every_size(const Job& job, const OpenWindow& window, std::uint64_t round) {
  for (const std::size_t size : {8, 221, 4096, 9000, 70'000, 1 << 20}) {
    put_and_get_back(job, window, job.capped(size), key_of({round, size}));
  }
}

void puts_and_gets_of_every_size_repeat(const Job& job) {
  for (const int flavour : flavours) {
    const OpenWindow window(job, flavour, (1 << 20) + 1);
    for (std::uint64_t round = 0; round < 3; ++round) use_every_size(job, window, round);
  }
}

/// What all ranks add to at once, on the last.
struct Sums {
  static constexpr int many = 5000;
  struct Pair {
    double value;
    int rank;
  };

  long double wide;
  long tickets;
  Pair largest;
  std::array<double, many> array;

  static void add(const Job& job, const OpenWindow& window, long round) {
    const auto add_to = [&](std::size_t offset, const void* terms, int count, MPI_Datatype type,
                            MPI_Op op) {
      MPI_Accumulate(terms, count, type, job.last(), window.at(job.last(), offset), count, type, op,
                     window.get());
    };
    const long double wide_term = 1;
    const Pair pair{static_cast<double>(round * job.size + job.rank), job.rank};
    const std::vector<double> terms(many, 1);
    add_to(offsetof(Sums, wide), &wide_term, 1, MPI_LONG_DOUBLE, MPI_SUM);
    add_to(offsetof(Sums, largest), &pair, 1, MPI_DOUBLE_INT, MPI_MAXLOC);
    add_to(offsetof(Sums, array), terms.data(), many, MPI_DOUBLE, MPI_SUM);
    add_to(offsetof(Sums, array), terms.data(), 1, MPI_DOUBLE, MPI_SUM);
    const long one = 1;
    long ticket = -1;
    MPI_Fetch_and_op(&one, &ticket, MPI_LONG, job.last(),
                     window.at(job.last(), offsetof(Sums, tickets)), MPI_SUM, window.get());
    MPI_Win_flush(job.last(), window.get());
    expect(ticket >= round, "a ticket follows this rank's earlier ones");
  }
  static void check(const Job& job, const OpenWindow& window, long rounds) {
    window.settle();
    if (job.rank != job.last()) return;
    const Sums& sums = *window.own<Sums>();
    const auto total = static_cast<double>(rounds * job.size);
    expect(sums.wide == total && sums.tickets == rounds * job.size, "no term is lost or doubled");
    expect(sums.largest.value == total - 1 && sums.largest.rank == job.last(), "the largest stays");
    for (int i = 0; i < many; ++i) expect(sums.array.at(i) == (i == 0 ? 2 : 1) * total, "a sum");
  }
};

void near_and_far_ranks_accumulate_atomically(const Job& job) {
  const auto rounds = static_cast<long>(job.rounds);
  for (const int flavour : flavours) {
    const OpenWindow window(job, flavour, sizeof(Sums));
    for (long round = 0; round < rounds; ++round) Sums::add(job, window, round);
    Sums::check(job, window, rounds);
  }
}

// Short and long blocks in no order, so that some go in batches and some by themselves.
void an_irregular_type_moves_its_blocks_alone(const Job& job) {
  constexpr int blocks = 700;
  constexpr int room = 1100;
  std::vector<int> lengths(blocks);
  std::vector<int> starts(blocks);
  int count = 0;
  for (int i = 0; i < blocks; ++i) {
    count += lengths[i] =
        i % 100 == 50 ? room : 1 + static_cast<int>(key_of({job.seed, 1U * i}) % 3);
    starts[i] = i * 37 % blocks * room;
  }
  MPI_Datatype made = MPI_DATATYPE_NULL;
  MPI_Type_indexed(blocks, lengths.data(), starts.data(), MPI_INT, &made);
  const Datatype type(made);
  std::vector<int> expected(blocks * room);
  for (int i = 0, next = 1; i < blocks; ++i) {
    for (int j = 0; j < lengths[i]; ++j) expected[starts[i] + j] = 2 * next++;
  }
  const std::vector<int> values = ascending(count, 1);
  for (const int flavour : flavours) {
    const OpenWindow window(job, flavour, expected.size() * sizeof(int));
    const MPI_Aint start = window.at(job.next());
    MPI_Put(values.data(), count, MPI_INT, job.next(), start, 1, type.get(), window.get());
    MPI_Win_flush(job.next(), window.get());
    MPI_Accumulate(values.data(), count, MPI_INT, job.next(), start, 1, type.get(), MPI_SUM,
                   window.get());
    window.settle();
    expect(std::equal(expected.begin(), expected.end(), window.own<int>()), "the target's blocks");
    std::vector<int> fetched(expected.size());
    MPI_Get(fetched.data(), 1, type.get(), job.next(), start, 1, type.get(), window.get());
    MPI_Win_flush_local(job.next(), window.get());
    expect(fetched == expected, "the fetched blocks");
  }
}

void new_pages_attached_at_an_old_address_are_reached(const Job& job) {
  constexpr std::size_t size = 40'000;
  const OpenWindow window(job, MPI_WIN_FLAVOR_DYNAMIC, size);
  for (std::uint64_t round = 0; round < 12; ++round) {
    put_and_get_back(job, window, size - 1, round);
    if (round % 3 != 2) continue;
    MPI_Win_detach(window.get(), window.own<void>());
    MPI_Win_attach(window.get(), new_pages(size, window.own<void>()), size);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

void an_allocated_window_checks_its_range_and_its_size(const Job& job) {
  const OpenWindow window(job, MPI_WIN_FLAVOR_ALLOCATE, sizeof(long));
  MPI_Win_set_errhandler(window.get(), MPI_ERRORS_RETURN);
  long value = 1;
  for (const int rank : {job.rank, job.next()}) {
    for (const int code :
         {MPI_Put(&value, 1, MPI_LONG, rank, 1, 1, MPI_LONG, window.get()),
          MPI_Get(&value, 1, MPI_LONG, rank, 8, 1, MPI_LONG, window.get()),
          MPI_Fetch_and_op(&value, &value, MPI_LONG, rank, 8, MPI_SUM, window.get())}) {
      expect_equal(code, MPI_ERR_RMA_RANGE, "an access past the end");
    }
  }
  MPI_Comm lenient = world_that_returns_errors();
  MPI_Win none = MPI_WIN_NULL;
  void* base = nullptr;
  const MPI_Aint size = job.rank == job.last() ? MPI_Aint{1} << 60 : 8;
  expect(MPI_Win_allocate(size, 1, MPI_INFO_NULL, lenient, &base, &none) != MPI_SUCCESS,
         "a window that one rank cannot allocate fails on all");
  MPI_Comm_free(&lenient);
}

void a_thousand_windows_exist_at_once(const Job& job) {
  std::vector<std::unique_ptr<OpenWindow>> windows(1000);
  for (std::size_t i = 0; i < windows.size(); ++i) {
    windows[i] = std::make_unique<OpenWindow>(job, flavours.at(i % flavours.size()), 64);
  }
  for (std::size_t i = 0; i < 2 * windows.size(); ++i) {
    put_and_get_back(job, *windows[i % windows.size()], 8, i);
  }
}

void a_column_is_accumulated(const Job& job) {
  constexpr int count = 2048;
  std::vector<int> exposed(2 * count, untouched);
  const Window window(exposed.data(), exposed.size() * sizeof(int));
  const std::vector<int> terms = ascending(count, 1);
  const Datatype column = strided(count, 2);
  window.locked(MPI_LOCK_SHARED, job.next(), [&] {
    MPI_Accumulate(terms.data(), count, MPI_INT, job.next(), 0, 1, column.get(), MPI_SUM,
                   window.get());
  });
  window.settle(job.rank);
  expect_strided(exposed, 2, 0);
}

bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status);
  return status.find(") T ") != std::string::npos;
}

// For two ranks on one machine, with a connection from the start.
void a_stopped_rank_is_written_and_read(const Job& job) {
  const OpenWindow window(job, MPI_WIN_FLAVOR_CREATE, (1 << 20) + 1);
  use_every_size(job, window, 0);
  pid_t target = ::getpid();
  MPI_Bcast(&target, sizeof target, MPI_BYTE, 1, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  if (job.rank == 1) {
    ::usleep(100'000);  // One that stops inside the software HCA holds up the others.
    ::raise(SIGSTOP);
    return;
  }
  while (!is_stopped(target)) ::usleep(1000);
  for (const int size : {8, 5000, 1 << 20}) {
    Payload source = filled(size, size);
    Payload sink(size);
    MPI_Put(source.data(), size, MPI_BYTE, 1, 0, size, MPI_BYTE, window.get());
    MPI_Win_flush(1, window.get());
    MPI_Get(sink.data(), size, MPI_BYTE, 1, 0, size, MPI_BYTE, window.get());
    MPI_Win_flush(1, window.get());
    sink.check(size);
  }
  ::kill(target, SIGCONT);
}

void windows_outlast_a_disturbance(const Job& job) {
  const OpenWindow bytes(job, MPI_WIN_FLAVOR_CREATE, (1 << 20) + 1);
  const OpenWindow sums(job, MPI_WIN_FLAVOR_ALLOCATE, sizeof(Sums));
  long rounds = 0;
  repeat_while_disturbed(job, [&] {
    use_every_size(job, bytes, rounds);
    Sums::add(job, sums, rounds++);
  });
  Sums::check(job, sums, rounds);
}

}  // namespace

Cases one_sided_cases() {
  return {
      {"one-sided", "puts and gets of every size repeat", puts_and_gets_of_every_size_repeat},
      {"one-sided", "near and far ranks accumulate atomically",
       near_and_far_ranks_accumulate_atomically},
      {"one-sided", "an irregular type moves its blocks alone",
       an_irregular_type_moves_its_blocks_alone},
      {"one-sided", "new pages at an old address are reached",
       new_pages_attached_at_an_old_address_are_reached},
      {"window-limits", "an allocated window checks its range and its size",
       an_allocated_window_checks_its_range_and_its_size},
      {"many-windows", "a thousand windows exist at once", a_thousand_windows_exist_at_once},
      {"column", "a column is accumulated", a_column_is_accumulated},
      {"stopped", "a stopped rank is written and read", a_stopped_rank_is_written_and_read},
      {"disturbed-windows", "windows outlast a disturbance", windows_outlast_a_disturbance},
  };
}

}  // namespace weft::mpi_test
