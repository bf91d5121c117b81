// One-sided puts and gets under each kind of synchronisation and window.

#include <cstring>

#include "tests/mpi/job.hpp"
#include "tests/mpi/numbers.hpp"
#include "tests/mpi/window.hpp"

namespace weft::mpi_test {
namespace {

void put(Payload& source, int target, MPI_Aint offset, const Window& window) {
  MPI_Put(source.data(), source.count(), MPI_BYTE, target, offset, source.count(), MPI_BYTE,
          window.get());
}

void get(Payload& sink, int target, MPI_Aint offset, const Window& window) {
  MPI_Get(sink.data(), sink.count(), MPI_BYTE, target, offset, sink.count(), MPI_BYTE,
          window.get());
}

void puts_and_gets_complete_at_a_fence(const Job& job) {
  const std::size_t room = job.capped(4 << 20);
  Payload exposed(room, 1);
  const Window window(exposed.data(), room);
  for (const std::size_t size : {std::size_t{1}, std::size_t{61}, std::size_t{5000}, room}) {
    Payload source = filled(size, size + job.rank, 3);
    window.fence();
    put(source, job.next(), 0, window);
    window.fence();
    exposed.check(size + job.previous(), size);
    Payload sink(size, 5);
    get(sink, job.next(), 0, window);
    window.fence();
    sink.check(size + job.rank);
  }
}

MPI_Group group_of(int rank) {
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group one = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &rank, &one);
  MPI_Group_free(&world);
  return one;
}

void a_posted_window_has_its_data_after_the_wait(const Job& job) {
  Payload exposed(30'000);
  const Window window(exposed.data(), exposed.count());
  MPI_Group origin = group_of(job.previous());
  MPI_Group target = group_of(job.next());
  for (std::uint64_t round = 0; round < 3; ++round) {
    Payload source = filled(exposed.count(), round + job.rank);
    MPI_Win_post(origin, 0, window.get());
    MPI_Win_start(target, 0, window.get());
    put(source, job.next(), 0, window);
    MPI_Win_complete(window.get());
    MPI_Win_wait(window.get());
    exposed.check(round + job.previous());
  }
  MPI_Group_free(&origin);
  MPI_Group_free(&target);
}

void an_exclusive_lock_protects_an_increment(const Job& job) {
  constexpr int increments = 5;
  int counter = 0;
  const Window window(&counter, sizeof counter);
  for (int i = 0; i < increments; ++i) {
    int value = 0;
    window.locked(MPI_LOCK_EXCLUSIVE, 0, [&] {
      MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window.get());
      MPI_Win_flush(0, window.get());
      ++value;
      MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window.get());
    });
  }
  window.settle(job.rank);
  if (job.rank == 0) expect_equal(counter, increments * job.size, "the counter");
}

void a_flush_completes_puts_under_lock_all(const Job& job) {
  constexpr int slot = 20'000;
  void* base = nullptr;
  MPI_Win made = MPI_WIN_NULL;
  MPI_Win_allocate(slot * job.size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &made);
  const Window window(made);
  MPI_Win_lock_all(0, made);
  Payload source = filled(slot, job.rank);
  for (int target = 0; target < job.size; ++target) put(source, target, slot * job.rank, window);
  MPI_Win_flush_all(made);
  MPI_Barrier(MPI_COMM_WORLD);
  for (int origin = 0; origin < job.size; ++origin) {
    Payload sink(slot);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Rget(sink.data(), slot, MPI_BYTE, job.next(), slot * origin, slot, MPI_BYTE, made,
             &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    sink.check(origin);
  }
  MPI_Win_unlock_all(made);
}

void a_dynamic_window_follows_what_is_attached(const Job& job) {
  MPI_Win made = MPI_WIN_NULL;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &made);
  const Window window(made);
  for (const std::size_t size : {64, 200'000}) {
    Payload exposed(size);
    MPI_Win_attach(made, exposed.data(), exposed.count());
    MPI_Aint mine = 0;
    MPI_Aint theirs = 0;
    MPI_Get_address(exposed.data(), &mine);
    MPI_Sendrecv(&mine, 1, MPI_AINT, job.previous(), 0, &theirs, 1, MPI_AINT, job.next(), 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    Payload source = filled(size, job.rank);
    window.locked(MPI_LOCK_SHARED, job.next(), [&] { put(source, job.next(), theirs, window); });
    window.settle(job.rank);
    exposed.check(job.previous());
    MPI_Barrier(MPI_COMM_WORLD);
    // One rank only, since Open MPI 4 can hang on swaps that contend here.
    if (job.rank == 0) {
      const char guess = 0;
      char found = 0;
      window.locked(MPI_LOCK_SHARED, job.next(), [&] {
        MPI_Compare_and_swap(&guess, &guess, &found, MPI_BYTE, job.next(), theirs, made);
      });
      expect(std::memcmp(&found, source.data(), 1) == 0, "a swap finds what was put");
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(made, exposed.data());
  }
}

void a_strided_put_leaves_the_gaps_alone(const Job& job) {
  constexpr int count = 150;
  std::vector<int> exposed(3 * count, untouched);
  const Window window(exposed.data(), exposed.size() * sizeof(int));
  const std::vector<int> source = ascending(count, job.rank);
  const Datatype every_third = strided(count, 3);
  window.fence();
  MPI_Put(source.data(), count, MPI_INT, job.next(), 0, 1, every_third.get(), window.get());
  window.fence();
  expect_strided(exposed, 3, job.previous());
}

}  // namespace

Cases window_cases() {
  return {
      {"windows", "puts and gets complete at a fence", puts_and_gets_complete_at_a_fence},
      {"windows", "post and wait bracket a put", a_posted_window_has_its_data_after_the_wait},
      {"windows", "a lock protects an increment", an_exclusive_lock_protects_an_increment},
      {"windows", "a flush completes puts under lock-all", a_flush_completes_puts_under_lock_all},
      {"windows", "a dynamic window follows attachments",
       a_dynamic_window_follows_what_is_attached},
      {"windows", "a strided put leaves the gaps alone", a_strided_put_leaves_the_gaps_alone},
  };
}

}  // namespace weft::mpi_test
