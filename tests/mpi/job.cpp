#include "tests/mpi/job.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include "tests/mpi/payload.hpp"

namespace weft::mpi_test {
namespace {

pid_t start_shell(const std::string& command) {
  const pid_t child = fork();
  if (child == 0) {
    execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
    _exit(127);
  }
  expect(child > 0, "the command starts");
  return child;
}

}  // namespace

MPI_Comm world_that_returns_errors() {
  MPI_Comm duplicate = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &duplicate);
  MPI_Comm_set_errhandler(duplicate, MPI_ERRORS_RETURN);
  return duplicate;
}

void repeat_while_disturbed(const Job& job, const std::function<void()>& step) {
  step();
  const pid_t child = job.rank == 0 ? start_shell(job.meanwhile) : 0;
  int status = 0;
  for (int ended = 0; ended == 0;) {
    step();
    if (job.rank == 0) ended = waitpid(child, &status, WNOHANG);
    MPI_Bcast(&ended, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  expect_equal(status, 0, "the command's status");
  step();
}

}  // namespace weft::mpi_test
