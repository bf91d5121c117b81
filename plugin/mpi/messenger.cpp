#include "plugin/mpi/messenger.hpp"

#include <fmt/core.h>

#include <functional>
#include <string>
#include <utility>

#include "weft/log.hpp"

namespace weft::mpi {

// Where Weft may send nothing, each rank speaks for itself.
std::optional<std::uint64_t> HostMessenger::open() {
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
  const Mailbox own{rank_in(MPI_COMM_WORLD), *tag_};
  mailboxes_.resize(size_of(communicator_));
  check(host_allgather(&own, sizeof own, MPI_BYTE, mailboxes_.data(), sizeof own, MPI_BYTE,
                       communicator_));
  std::string ranks;
  for (const Mailbox& mailbox : mailboxes_) ranks += fmt::format("{} ", mailbox.world_rank);
  return std::hash<std::string>()(ranks);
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
  Operation operation{.member = member};
  const int code = PMPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE,
                              mailboxes_[member].world_rank, mailboxes_[member].tag,
                              runtime_.private_world(), &operation.request);
  note(code, operation);
}

void HostMessenger::receive(std::uint32_t member, std::span<std::byte> bytes) {
  const int size = static_cast<int>(bytes.size());
  Operation operation{.member = member, .expected = size};
  const int code = PMPI_Irecv(bytes.data(), size, MPI_BYTE, mailboxes_[member].world_rank,
                              tag_.value(), runtime_.private_world(), &operation.request);
  note(code, operation);
}

void HostMessenger::note(int code, const Operation& operation) {
  if (code == MPI_SUCCESS) return operations_.push_back(operation);
  outcome_ = {Status::peer_failed, operation.member};
}

// Each test runs the host's progress, so it ends at the first operation that has not.
Messenger::Outcome HostMessenger::test() {
  for (; !operations_.empty() && outcome_.status == Status::ok; operations_.pop_back()) {
    Operation& operation = operations_.back();
    int ended = 0;
    int length = 0;
    MPI_Status status;
    if (PMPI_Test(&operation.request, &ended, &status) != MPI_SUCCESS) {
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
}

void HostMessenger::progress() {
  if (!operations_.empty()) return;
  if (!progress_) progress_.emplace();
  progress_->step();
}

}  // namespace weft::mpi
