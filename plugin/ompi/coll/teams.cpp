#include "plugin/ompi/coll/teams.hpp"

#include <functional>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/entry.h"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {
namespace {

/// Exists while the component is open.
struct Teams {
  TeamPool pool;
  std::mutex mutex;
  std::unordered_map<ProcessName, std::optional<TeamPolicy>> policies;
};

Teams* teams = nullptr;

void open_teams() {
  teams = new Teams{TeamPool(Process::is_open() ? &Process::get().endpoint() : nullptr)};
}

const Settings& valid_settings() {
  if (process_settings()) return *process_settings();
  log_line(LogLevel::error, process_settings().error().message);
  throw MpiError{MPI_ERR_OTHER};
}

/// What a process has published; empty if it lacks the component.
std::optional<TeamPolicy> policy_of(ProcessName process) {
  const std::lock_guard lock(teams->mutex);
  const auto [entry, is_new] = teams->policies.try_emplace(process);
  if (TeamPolicy policy; is_new && weft_host_look_up_policy(process, &policy, sizeof policy)) {
    entry->second = policy;
  }
  return entry->second;
}

// If rank 0 has none, the ranks will not become a team, and any policy will do.
TeamPolicy policy_for(MPI_Comm communicator) {
  const TeamPolicy own = TeamPolicy::from(valid_settings());
  return policy_of(weft_host_name_of(communicator, 0)).value_or(own);
}

}  // namespace

std::optional<std::uint64_t> identify_members(MPI_Comm communicator) {
  std::vector<ProcessName> names(weft_host_remote_size(communicator));
  bool is_one_job = true;
  for (std::size_t rank = 0; rank < names.size(); ++rank) {
    names[rank] = weft_host_name_of(communicator, static_cast<int>(rank));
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

CommunicatorTeam::CommunicatorTeam(MPI_Comm communicator, int tag)
    : rank_(weft_host_own_rank(communicator)),
      messenger_(
          (Process::is_open() ? make_endpoint_messenger : make_pml_messenger)(communicator, tag)),
      team_(teams->pool, {.messenger = messenger_.get(),
                          .size = static_cast<std::uint32_t>(weft_host_remote_size(communicator)),
                          .self = static_cast<std::uint32_t>(rank_),
                          .policy = policy_for(communicator)}) {}

bool CommunicatorTeam::could_serve(MPI_Comm communicator, std::size_t size) {
  return size <= policy_for(communicator).bcast_max_size && identify_members(communicator);
}

int CommunicatorTeam::explain(Status status) {
  if (status == Status::truncated) return MPI_ERR_TRUNCATE;
  if (status == Status::invalid_argument) return MPI_ERR_ROOT;
  if (failure_ == MPI_SUCCESS) failure_ = messenger_->error();
  if (failure_ == MPI_SUCCESS) failure_ = weft_host_add_error(("weft: " + team_.failure()).c_str());
  return failure_;
}

}  // namespace weft::ompi

using namespace weft::ompi;

void weft_coll_publish() noexcept {
  const auto policy = weft::TeamPolicy::from(weft::process_settings().value_or(weft::Settings{}));
  weft_host_publish_policy(&policy, sizeof policy);
}

int weft_coll_open() noexcept { return code_of(open_teams); }

void weft_coll_close() noexcept { delete std::exchange(teams, nullptr); }

void weft_coll_forget(void* state) noexcept { delete static_cast<CommunicatorTeam*>(state); }
