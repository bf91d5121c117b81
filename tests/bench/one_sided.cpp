#include "tests/bench/one_sided.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

namespace weft::bench {
namespace {

double median_of(std::vector<double> times) {
  if (times.empty()) return 0;
  std::ranges::sort(times);
  return times[times.size() / 2];
}

bool is_origin() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank == 0;
}

class BenchWindow {
 public:
  BenchWindow(std::size_t size, bool is_allocated) : local_(size, 1), created_(size, 0) {
    const auto bytes = static_cast<MPI_Aint>(size);
    void* base = created_.data();
    if (is_allocated) {
      MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window_);
    } else {
      MPI_Win_create(base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_);
    }
    std::memset(base, 0, size);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  BenchWindow(const BenchWindow&) = delete;
  BenchWindow& operator=(const BenchWindow&) = delete;
  ~BenchWindow() {
    if (is_locked_) MPI_Win_unlock_all(window_);
    MPI_Win_free(&window_);
  }

  /// Gives `use` the call of that name, complete with its flush.
  template <typename Use>
  void with_call(const std::string& name, Use use) {
    const int size = static_cast<int>(local_.size());
    void* const local = local_.data();
    const auto use_flushed = [&](auto call) {
      MPI_Win_lock_all(0, window_);
      is_locked_ = true;
      use([&] {
        call();
        MPI_Win_flush(1, window_);
      });
    };
    const int numbers = size / static_cast<int>(sizeof(long));
    const long one = 1;
    if (name == "put") {
      use_flushed([&] { MPI_Put(local, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window_); });
    } else if (name == "get") {
      use_flushed([&] { MPI_Get(local, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window_); });
    } else if (name == "fetch-add") {
      use_flushed([&] { MPI_Fetch_and_op(&one, local, MPI_LONG, 1, 0, MPI_SUM, window_); });
    } else if (name == "accumulate") {
      use_flushed([&] {
        MPI_Accumulate(local, numbers, MPI_LONG, 1, 0, numbers, MPI_LONG, MPI_SUM, window_);
      });
    } else {
      use([&] {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window_);
        MPI_Put(local, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window_);
        MPI_Win_unlock(1, window_);
      });
    }
  }

 private:
  std::vector<char> local_;
  std::vector<char> created_;
  MPI_Win window_ = MPI_WIN_NULL;
  bool is_locked_ = false;
};

/// The median batch. The first third of the time is a warm-up, in which batches grow.
template <typename Call>
double time_on_polling_target(const Call& call, double seconds) {
  std::vector<double> times;
  const double start = MPI_Wtime();
  for (int steps = 1; is_origin() && (times.size() < 3 || MPI_Wtime() < start + 1.5 * seconds);) {
    const double before = MPI_Wtime();
    for (int step = 0; step < steps; ++step) call();
    const double elapsed = MPI_Wtime() - before;
    if (before > start + seconds / 2) {
      times.push_back(elapsed / steps);
    } else if (elapsed < seconds / 40) {
      steps *= 2;
    }
  }
  MPI_Barrier(MPI_COMM_WORLD);
  return median_of(times);
}

/// The target is first in MPI for long enough that nothing expects it to leave.
double time_on_absent_target(const std::function<void()>& call, bool computes) {
  constexpr int rounds = 7;
  constexpr double stay = 0.04;
  std::vector<double> times;
  time_on_polling_target(call, 0.01);
  for (int round = 0; round < rounds; ++round) {
    const double start = MPI_Wtime();
    for (int stays = 1; stays != 0;) {
      stays = MPI_Wtime() < start + stay + round * 0.002 ? 1 : 0;
      MPI_Allreduce(MPI_IN_PLACE, &stays, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    if (is_origin()) {
      ::usleep(1000);
      const double before = MPI_Wtime();
      call();
      times.push_back(MPI_Wtime() - before);
    } else {
      for (const double end = MPI_Wtime() + stay; MPI_Wtime() < end;) {
        if (!computes) ::usleep(static_cast<useconds_t>(stay * 1e6));
      }
    }
    MPI_Barrier(MPI_COMM_WORLD);
  }
  return median_of(times);
}

double time_for_each_window(std::size_t count) {
  std::vector<long> words(count);
  std::vector<MPI_Win> windows(count);
  const long value = 1;
  const double start = MPI_Wtime();
  for (std::size_t i = 0; i < count; ++i) {
    MPI_Win_create(&words[i], sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &windows[i]);
  }
  for (MPI_Win window : windows) {
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
    if (is_origin()) MPI_Put(&value, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
    MPI_Win_unlock(1, window);
  }
  for (MPI_Win& window : windows) MPI_Win_free(&window);
  return (MPI_Wtime() - start) / static_cast<double>(count);
}

}  // namespace

std::optional<double> measure_one_sided(const std::string& figure, std::size_t number,
                                        double seconds) {
  if (figure == "windows") return 1e6 * time_for_each_window(number);
  std::string call = figure;
  const auto strip = [&](const std::string& prefix) {
    const bool has_it = call.starts_with(prefix);
    if (has_it) call.erase(0, prefix.size());
    return has_it;
  };
  const bool is_allocated = strip("allocated-");
  const bool computes = strip("computing-");
  const bool is_absent = computes || strip("sleeping-");
  const std::vector<std::string> calls = {"put", "get", "fetch-add", "accumulate", "lock"};
  if (std::ranges::find(calls, call) == calls.end()) return std::nullopt;
  double time = 0;
  BenchWindow(number, is_allocated).with_call(call, [&](auto run) {
    time = is_absent ? time_on_absent_target(run, computes) : time_on_polling_target(run, seconds);
  });
  return 1e6 * time;
}

}  // namespace weft::bench
