#include "plugin/mpi/messenger.hpp"

#include <fmt/core.h>

#include <functional>
#include <string_view>
#include <utility>

#include "weft/log.hpp"

namespace weft::mpi {
namespace {

/// MPI_Test, without progress where the host can: MPICH forbids that in a hook of its progress.
int test_quietly(MPI_Request* request, int* ended, MPI_Status* status) {
  static auto* const is_complete = host_function<int(MPI_Request)>("PMPIX_Request_is_complete");
  *ended = 0;
  return is_complete == nullptr || is_complete(*request) != 0 ? PMPI_Test(request, ended, status)
                                                              : MPI_SUCCESS;
}

}  // namespace

// Where Weft may send nothing, each rank speaks for itself.
std::optional<std::uint64_t> HostMessenger::open() {
  if (tag_) return members_;
  if (!lies_within_world(communicator_)) {
    fall_back("bcast_between_jobs",
              "broadcasts on a communicator with spawned or connected processes do without "
              "multicast, since Weft cannot tell whether those have its preloaded library");
    return std::nullopt;
  }
  if (!runtime_.agreement().may_broadcast) {
    explain_obstacle();
    return std::nullopt;
  }
  tag_ = runtime_.take_tag();
  world_ranks_ = world_ranks_of(communicator_);
  tags_.resize(world_ranks_.size());
  check(
      PMPI_Iallgather(&*tag_, 1, MPI_INT, tags_.data(), 1, MPI_INT, communicator_, &tag_exchange_));
  const std::string_view bytes(reinterpret_cast<const char*>(world_ranks_.data()),
                               world_ranks_.size() * sizeof(int));
  return members_ = std::hash<std::string_view>()(bytes);
}

void HostMessenger::await_others() { check(PMPI_Wait(&tag_exchange_, MPI_STATUS_IGNORE)); }

bool HostMessenger::knows_tags() {
  int ended = 1;
  if (tag_exchange_ != MPI_REQUEST_NULL)
    check(test_quietly(&tag_exchange_, &ended, MPI_STATUS_IGNORE));
  if (ended == 0) return false;
  for (const Send& early : std::exchange(early_sends_, {})) send(early.member, early.bytes);
  return true;
}

void HostMessenger::explain_obstacle() {
  const Agreement& agreement = runtime_.agreement();
  if (agreement.policy.bcast != BcastMode::multicast) {
    return fall_back("bcast",
                     fmt::format("broadcasts do without multicast: {}", agreement.obstacle));
  }
  if (!std::exchange(has_explained_, true)) {
    log_line(LogLevel::error,
             fmt::format("collectives cannot use multicast, which FI_WEFT_BCAST=multicast demands "
                         "(auto would do without): {}",
                         agreement.obstacle));
  }
  throw CallFailed{};
}

void HostMessenger::send(std::uint32_t member, std::span<const std::byte> bytes) {
  if (tag_exchange_ != MPI_REQUEST_NULL) return early_sends_.push_back({member, bytes});
  Operation operation{.member = member};
  const int code =
      PMPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, world_ranks_[member],
                 tags_[member], runtime_.private_world(), &operation.request);
  note(code, operation);
}

void HostMessenger::receive(std::uint32_t member, std::span<std::byte> bytes) {
  const int size = static_cast<int>(bytes.size());
  Operation operation{.member = member, .expected = size};
  const int code = PMPI_Irecv(bytes.data(), size, MPI_BYTE, world_ranks_[member], tag_.value(),
                              runtime_.private_world(), &operation.request);
  note(code, operation);
}

void HostMessenger::note(int code, const Operation& operation) {
  if (code == MPI_SUCCESS) return operations_.push_back(operation);
  outcome_ = {Status::peer_failed, operation.member};
}

Messenger::Outcome HostMessenger::test() {
  if (!knows_tags()) return {Status::again};
  for (; !operations_.empty() && outcome_.status == Status::ok; operations_.pop_back()) {
    Operation& operation = operations_.back();
    int ended = 0;
    int length = 0;
    MPI_Status status;
    if (test_quietly(&operation.request, &ended, &status) != MPI_SUCCESS) {
      outcome_ = {Status::peer_failed, operation.member};
    } else if (ended == 0) {
      return {Status::again};
    } else if (operation.expected) {
      PMPI_Get_count(&status, MPI_BYTE, &length);
      if (length != operation.expected) outcome_ = {Status::truncated, operation.member};
    }
  }
  return outcome_;
}

void HostMessenger::abandon() {
  has_failed_ = true;
  for (Operation& operation : operations_) {
    if (operation.expected) PMPI_Cancel(&operation.request);
    PMPI_Request_free(&operation.request);
  }
  operations_.clear();
  early_sends_.clear();
}

void HostMessenger::progress() {
  if (!progress_) progress_.emplace();
  progress_->step();
}

}  // namespace weft::mpi
