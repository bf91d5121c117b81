#include "plugin/ompi/coll/messenger.hpp"

#include <functional>
#include <string_view>

#include "plugin/ompi/coll/teams.hpp"
#include "plugin/ompi/process.hpp"
#include "weft/log.hpp"

namespace weft::ompi {

std::optional<std::uint64_t> PmlMessenger::open() {
  std::vector<ProcessName> names(weft_host_remote_size(communicator_));
  bool is_one_job = true;
  for (std::size_t rank = 0; rank < names.size(); ++rank) {
    names[rank] = weft_host_name_of(communicator_, static_cast<int>(rank));
    if (rank != 0 && names[rank] >> 32 == names[rank - 1] >> 32) continue;
    is_one_job = rank == 0;
    if (!policy_of(names[rank])) {
      fall_back("bcast_between_jobs",
                "a communicator uses Open MPI's own collectives, since some of its processes were "
                "started without Weft's coll component");
      return std::nullopt;
    }
  }
  const std::string_view bytes(reinterpret_cast<const char*>(names.data()),
                               names.size() * sizeof names[0]);
  return is_one_job ? std::hash<std::string_view>()(bytes) : 0;
}

void PmlMessenger::send(std::uint32_t member, std::span<const std::byte> bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = weft_host_start_send(bytes.data(), bytes.size(), static_cast<int>(member), tag_,
                                        communicator_, &request);
  note(code, {request, member, std::nullopt});
}

void PmlMessenger::receive(std::uint32_t member, std::span<std::byte> bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  const int code = weft_host_start_receive(bytes.data(), bytes.size(), static_cast<int>(member),
                                           tag_, communicator_, &request);
  note(code, {request, member, bytes.size()});
}

void PmlMessenger::note(int code, const Operation& operation) {
  code == MPI_SUCCESS ? operations_.push_back(operation) : fail(code, operation.member);
}

void PmlMessenger::fail(int code, std::uint32_t member) {
  if (outcome_.status != Status::ok) return;
  outcome_ = {code == MPI_ERR_TRUNCATE ? Status::truncated : Status::peer_failed, member};
  if (code != MPI_ERR_TRUNCATE) error_ = code;
}

Messenger::Outcome PmlMessenger::test() {
  std::erase_if(operations_, [&](const Operation& operation) {
    if (!weft_host_is_complete(operation.request)) return false;
    const MPI_Status& status = *weft_host_status_of(operation.request);
    if (status.MPI_ERROR != MPI_SUCCESS) {
      fail(status.MPI_ERROR, operation.member);
    } else if (operation.expected && *operation.expected != status._ucount) {
      fail(MPI_ERR_TRUNCATE, operation.member);
    }
    weft_host_free_any_request(operation.request);
    return true;
  });
  return outcome_.status == Status::ok && !operations_.empty() ? Outcome{Status::again} : outcome_;
}

void PmlMessenger::abandon() {
  for (const Operation& operation : operations_) {
    if (operation.expected) weft_host_cancel_any_request(operation.request);
    weft_host_free_any_request(operation.request);
  }
  operations_.clear();
}

void PmlMessenger::progress() {
  Process::is_open() ? Process::get().progress_in_turn(++rounds_) : weft_host_progress();
}

}  // namespace weft::ompi
