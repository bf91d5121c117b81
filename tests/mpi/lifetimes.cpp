// Jobs whose processes come and go, each of which needs a program of its own:
//
//   mpi_lifetimes-<mpi> spawn|connect|sessions|restart|leak|failure

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {
namespace {

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  return rank;
}

void exchange_in_a_ring(MPI_Comm communicator) {
  const int rank = rank_in(communicator);
  int size = 0;
  MPI_Comm_size(communicator, &size);
  for (const std::size_t bytes : {8, 300'000}) {
    Payload outgoing = filled(bytes, rank);
    Payload incoming(bytes);
    MPI_Request request = outgoing.start_send((rank + 1) % size, 0, communicator);
    const MPI_Status status = incoming.receive(MPI_ANY_SOURCE, 0, communicator);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_equal(status.MPI_SOURCE, (rank + size - 1) % size, "the source");
    incoming.check(status.MPI_SOURCE);
  }
}

void merge_and_part(MPI_Comm both, bool high) {
  MPI_Comm merged = MPI_COMM_NULL;
  MPI_Intercomm_merge(both, high ? 1 : 0, &merged);
  exchange_in_a_ring(merged);
  MPI_Comm_free(&merged);
  MPI_Comm_disconnect(&both);
}

void spawned_jobs_join_in(char** argv) {
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_get_parent(&other);
  if (other != MPI_COMM_NULL) return merge_and_part(other, true);
  MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                 MPI_ERRCODES_IGNORE);
  merge_and_part(other, false);
  exchange_in_a_ring(MPI_COMM_WORLD);
}

void groups_meet_at_a_port() {
  const bool accepts = rank_in(MPI_COMM_WORLD) == 0;
  MPI_Comm group = MPI_COMM_NULL;
  MPI_Comm both = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, accepts ? 0 : 1, 0, &group);
  std::array<char, MPI_MAX_PORT_NAME> port{};
  if (accepts) MPI_Open_port(MPI_INFO_NULL, port.data());
  MPI_Bcast(port.data(), port.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
  (accepts ? MPI_Comm_accept : MPI_Comm_connect)(port.data(), MPI_INFO_NULL, 0, group, &both);
  merge_and_part(both, accepts);
  MPI_Comm_free(&group);
}

void a_window_and_a_receive_are_left_behind() {
  static int word = 0;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Request request = MPI_REQUEST_NULL;
  exchange_in_a_ring(MPI_COMM_WORLD);
  MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &request);
}

// A rank that died would make the launcher end the job, so rank 1 only stops.
void a_silent_rank_is_named() {
  std::array<pid_t, 2> processes{};
  const pid_t own = ::getpid();
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Allgather(&own, 1, MPI_INT, processes.data(), 1, MPI_INT, MPI_COMM_WORLD);
  if (rank_in(MPI_COMM_WORLD) == 1) return;
  ::kill(processes[1], SIGSTOP);
  int word = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
  for (int code :
       {MPI_Ssend(&word, 0, MPI_INT, 1, 0, MPI_COMM_WORLD), MPI_Wait(&request, MPI_STATUS_IGNORE),
        MPI_Send(&word, 1, MPI_INT, 1, 0, MPI_COMM_WORLD),
        MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)}) {
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    MPI_Error_class(code, &code);
    expect_equal(code, MPI_ERR_OTHER, "the class of the error");
    std::printf("MPI says: %s\n", text.data());
  }
  ::kill(processes[1], SIGCONT);
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
MPI_Comm communicator_in(MPI_Session session, const char* set, const char* tag) {
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  MPI_Group_from_session_pset(session, set, &group);
  MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
  MPI_Group_free(&group);
  return made;
}

void a_session_has_its_own_context_ids() {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  std::vector<MPI_Comm> made = {communicator_in(session, "mpi://WORLD", "first")};
  // One rank uses up an id, so that the ranks' ids for the next communicator differ.
  if (rank_in(made[0]) == 0) made.push_back(communicator_in(session, "mpi://SELF", "alone"));
  made.push_back(communicator_in(session, "mpi://WORLD", "second"));
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm both = MPI_COMM_NULL;
  std::array<MPI_Group, 3> groups{};  // All, the first rank, and the rest.
  const int first = 0;
  const bool is_first = rank_in(made[0]) == first;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &groups[0]);
  MPI_Group_incl(groups[0], 1, &first, &groups[1]);
  MPI_Group_excl(groups[0], 1, &first, &groups[2]);
  MPI_Intercomm_create_from_groups(groups.at(is_first ? 1 : 2), 0, groups.at(is_first ? 2 : 1), 0,
                                   "both", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &both);
  merge_and_part(both, is_first);
  for (MPI_Group& group : groups) MPI_Group_free(&group);
  MPI_Comm_dup(made.back(), &copy);
  made.push_back(copy);
  for (MPI_Comm communicator : made) exchange_in_a_ring(communicator);
  MPI_Barrier(copy);
  for (MPI_Comm& communicator : made) MPI_Comm_free(&communicator);
  MPI_Session_finalize(&session);
}

// The second starts after Open MPI has closed its components. A process without a launcher can make
// no communicator in them.
void a_session_follows_the_last() {
  for (int round = 0; round < 2; ++round) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_finalize(&session);
  }
}
#endif

}  // namespace
}  // namespace weft::mpi_test

int main(int argc, char** argv) {
  using namespace weft::mpi_test;
  const std::string_view name = argc == 2 ? argv[1] : "";
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  if (name == "sessions" || name == "restart") {
    name == "sessions" ? a_session_has_its_own_context_ids() : a_session_follows_the_last();
    return 0;
  }
#endif
  MPI_Init(&argc, &argv);
  if (name == "spawn") {
    spawned_jobs_join_in(argv);
  } else if (name == "connect") {
    groups_meet_at_a_port();
  } else if (name == "leak") {
    a_window_and_a_receive_are_left_behind();
  } else {
    expect(name == "failure", "the argument names a case");
    a_silent_rank_is_named();
  }
  MPI_Finalize();
}
