// The test program starts itself again under `weft soft` for each job. That copy, the
// supervisor, opens no device: it forks the ranks and watches them.
#include "tests/faults/job.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "core/base/descriptor.hpp"

namespace weft::faults {
namespace {

constexpr const char* job_variable = "WEFT_TEST_JOB";

Descriptor new_memory_file() {
  Descriptor file(::memfd_create("weft-test", 0));
  ::fcntl(file.get(), F_SETFL, O_APPEND);
  return file;
}

std::string contents_of(int file) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = ::pread(file, block.data(), block.size(), text.size())) > 0;) {
    text.append(block.data(), got);
  }
  return text;
}

/// A child that does not outlive this process.
pid_t fork_dependant() {
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child == 0) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  return child;
}

[[noreturn]] void be_rank(Process& process, const std::function<void(Process&)>& body) {
  SCOPED_TRACE(fmt::format("rank {}", process.rank));
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // Under Yama, siblings may otherwise not copy from each other.
  ::prctl(PR_SET_PTRACER, ::getppid());
  try {
    body(process);
    process.barrier();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  if (testing::Test::HasFailure()) ::_exit(1);
  process.close();
  std::exit(0);
}

/// False once the rank has failed.
bool look_after(Board::Seat& seat) {
  if (seat.gone) return true;
  int status = 0;
  if (::waitpid(seat.process, &status, WNOHANG | WUNTRACED | WCONTINUED) > 0) {
    seat.stopped = WIFSTOPPED(status);
    if (WIFEXITED(status) || WIFSIGNALED(status)) {
      const bool as_planned = status == 0 || (seat.doomed && status == SIGKILL);
      EXPECT_TRUE(as_planned) << "process " << seat.process << " ended with status " << status;
      seat.gone = true;
      return as_planned;
    }
  } else if (const int wanted = seat.wanted_signal; wanted == (seat.stopped ? SIGCONT : SIGKILL)) {
    seat.wanted_signal = 0;
    ::kill(seat.process, wanted);
  }
  return true;
}

void supervise(const Job& job, const char* lanes, const std::function<void(Process&)>& body) {
  // Ranks of one job share XRC domains, and give each warning once between them.
  ::setenv("PMIX_NAMESPACE", fmt::format("faults-{}", ::getpid()).c_str(), 1);
  auto& board = *static_cast<Board*>(
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  const auto seats = std::span(board.seats).first(job.ranks);
  for (PeerId rank = 0; rank < job.ranks; ++rank) {
    const pid_t child = fork_dependant();
    ASSERT_GE(child, 0);
    seats[rank].process = child != 0 ? child : ::getpid();
    if (child != 0) continue;
    Process process(board, rank, job.ranks, lanes);
    be_rank(process, body);
  }
  const auto deadline = std::chrono::steady_clock::now() + 1h;
  while (!std::all_of(seats.begin(), seats.end(), [](auto& seat) { return seat.gone.load(); })) {
    if (!std::all_of(seats.begin(), seats.end(), look_after)) return;
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    std::this_thread::sleep_for(5ms);
  }
}

bool is_selected(const std::string& lanes) {
  const char* only = std::getenv("WEFT_TEST_LANES");
  return only == nullptr || fmt::format(" {} ", only).find(' ' + lanes + ' ') != std::string::npos;
}

struct Launch {
  std::string lanes;
  Descriptor output = new_memory_file();
  Descriptor log = new_memory_file();
  Descriptor counters = new_memory_file();
  pid_t process = 0;
};

void start(Launch& launch, const Job& job) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string command =
      fmt::format("/proc/{}/exe --gtest_brief=1 --gtest_repeat=1 --gtest_filter={}.{}", ::getpid(),
                  test.test_suite_name(), test.name());
  if (!on_host_device()) {
    const bool names_link = job.fabric.find("--link") != std::string::npos;
    command = fmt::format("'{}' soft --nodes 2 {} {} --counters /dev/fd/{} {}", WEFT_COMMAND,
                          launch.lanes == default_lanes && !names_link ? "--link roce" : "",
                          job.fabric, launch.counters.get(), command);
  }
  launch.process = fork_dependant();
  if (launch.process != 0) return;
  ::dup2(launch.output.get(), STDOUT_FILENO);
  ::dup2(launch.log.get(), STDERR_FILENO);
  ::setenv(job_variable, launch.lanes.c_str(), 1);
  ::execl("/bin/sh", "sh", "-c", ("exec " + command).c_str(), nullptr);
  ::_exit(127);
}

long leaked_objects(const std::string& counters) {
  constexpr std::string_view total = "\"total\":";
  const std::size_t at = counters.find(total, counters.find("\"leaked\""));
  return at == std::string::npos ? -1 : std::strtol(&counters[at + total.size()], nullptr, 10);
}

void judge(const Launch& launch) {
  SCOPED_TRACE("on the lanes " + launch.lanes);
  int status = -1;
  ::waitpid(launch.process, &status, 0);
  ASSERT_EQ(status, 0) << contents_of(launch.output.get()) << contents_of(launch.log.get());
  if (on_host_device()) return;
  EXPECT_EQ(leaked_objects(contents_of(launch.counters.get())), 0);
}

}  // namespace

bool on_host_device() { return std::getenv("WEFT_TEST_ON_HOST") != nullptr; }

std::string job_log() { return contents_of(STDERR_FILENO); }

void run(const Job& job, const std::function<void(Process&)>& body) {
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
  if (const char* lanes = std::getenv(job_variable)) return supervise(job, lanes, body);

  std::list<Launch> launches;
  for (const std::string& lanes : job.lanes) {
    if (!is_selected(lanes)) continue;
    start(launches.emplace_back(Launch{lanes}), job);
  }
  for (const Launch& launch : launches) judge(launch);
}

}  // namespace weft::faults
