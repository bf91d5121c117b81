#include "plugin/mpi/communicator.hpp"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "plugin/mpi/forming.hpp"
#include "plugin/mpi/host.hpp"
#include "weft/log.hpp"

namespace weft::mpi {
namespace {

void log_refusal(std::string_view cause) {
  log_line(LogLevel::error,
           fmt::format("MPI_Bcast cannot use multicast, which FI_WEFT_BCAST=multicast demands "
                       "(auto would do without): {}",
                       cause));
}

}  // namespace

Communicator::Communicator(Runtime& runtime, MPI_Comm handle)
    : runtime_(runtime), handle_(handle), rank_(rank_in(handle)), size_(size_of(handle)) {
  int is_intercommunicator = 0;
  check(PMPI_Comm_test_inter(handle, &is_intercommunicator));
  if (is_intercommunicator != 0 || size_ == 1) path_ = Path::host;
}

bool Communicator::broadcast(const Message& message, int root) {
  if (path_ == Path::host || root < 0 || root >= size_) return false;
  const std::size_t size = message.size().value_or(0);
  if (size == 0) return false;
  if (path_ == Path::unknown) adopt_policy(root);
  if (size > policy_.max_size) return false;
  if (path_ == Path::counting && ++calls_ >= policy_.min_calls) choose_path();

  if (path_ == Path::refused) throw CallFailed{};
  if (path_ == Path::fallen_back) runtime_.count_fallback();
  if (path_ == Path::multicast) multicast(message, size, root);
  return path_ == Path::multicast;
}

// Settings files can differ between nodes, and ranks that chose different paths would hang.
void Communicator::adopt_policy(int root) {
  const Settings& settings = *process_settings();
  if (settings.bcast == BcastMode::multicast) {
    policy_ = {.required = 1};
  } else {
    policy_ = {.min_nodes = settings.bcast_min_nodes,
               .min_calls = settings.bcast_min_calls,
               .max_size = settings.bcast_max_size};
  }
  within_world_ = lies_within_world(handle_);
  if (may_exchange()) check(host_bcast(&policy_, sizeof policy_, MPI_BYTE, root, handle_));
  path_ = std::cmp_less(size_, policy_.min_nodes) ? Path::host : Path::counting;
}

void Communicator::choose_path() {
  path_ = Path::host;
  if (!may_exchange()) return do_without_agreement();
  if (count_nodes(handle_) < policy_.min_nodes) return;
  auto group = form_group(runtime_, handle_, policy_.required != 0);
  if (group) {
    group_ = std::move(*group);
    path_ = Path::multicast;
  } else if (policy_.required == 0) {
    path_ = Path::fallen_back;
  } else {
    path_ = Path::refused;
    if (rank_ == 0) log_refusal(group.error().message);
    check(PMPI_Barrier(handle_));  // Nobody may abort the job before the cause is out.
  }
}

// Nothing may be sent here, so each rank speaks for itself.
void Communicator::do_without_agreement() {
  const std::string& obstacle = runtime_.agreement().obstacle;
  if (!within_world_) {
    path_ = Path::fallen_back;
    fall_back("bcast_between_jobs",
              "broadcasts on a communicator with spawned or connected processes do without "
              "multicast, since Weft cannot tell whether those have its preloaded library");
  } else if (!obstacle.empty() && policy_.required == 0) {
    path_ = Path::fallen_back;
    fall_back("bcast", fmt::format("broadcasts do without multicast: {}", obstacle));
  } else if (!obstacle.empty()) {
    path_ = Path::refused;
    log_refusal(obstacle);
  }
}

void Communicator::multicast(const Message& message, std::size_t size, int root) {
  const MessageBytes bytes(message, size, handle_);
  if (rank_ == root) bytes.gather();
  std::array<BroadcastCompletion, 1> completion;
  if (const Status status = group_->broadcast(bytes.bytes(), root, nullptr); status != Status::ok) {
    raise(status);
  }
  for (HostProgress host; group_->poll(completion) == 0;) host.step();
  if (completion[0].status != Status::ok) raise(completion[0].status);
  if (rank_ != root) bytes.scatter();
}

void Communicator::raise(Status status) {
  if (status == Status::truncated || status == Status::invalid_argument) {
    const bool wrong_size = status == Status::truncated;
    log_line(LogLevel::error,
             fmt::format("MPI_Bcast: rank {} passed another {} than the rank that sent the data",
                         rank_, wrong_size ? "size" : "root"));
    throw CallFailed{wrong_size ? MPI_ERR_TRUNCATE : MPI_ERR_ROOT};
  }
  if (!std::exchange(failure_logged_, true)) {
    log_line(LogLevel::error, fmt::format("MPI_Bcast failed: {}", group_->cause()));
  }
  throw CallFailed{};
}

}  // namespace weft::mpi
