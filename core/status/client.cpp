// The side of `weft status`.
#include <algorithm>
#include <map>

#include "core/base/error.hpp"
#include "core/status/gatherer.hpp"
#include "weft/monitor.hpp"

namespace weft {

using status::Json;
using status::LocalRequest;

RunningJobs find_jobs(std::chrono::milliseconds patience) {
  std::map<std::string, LocalRequest> requests;
  for (const std::string& id : status::local_names_after(status::socket_prefix)) {
    requests.try_emplace(id, status::socket_prefix + id, status::identify_request);
  }
  RunningJobs found;
  // The contact is the process that knows of most others, and among those the lowest rank.
  std::map<std::string, std::pair<RunningJob, std::pair<std::int64_t, std::int64_t>>> jobs;
  const Time deadline = Clock::now() + patience;
  for (auto& [id, request] : requests) {
    const LocalRequest::State state = request.wait(deadline);
    found.refused += state == LocalRequest::State::refused ? 1 : 0;
    found.silent +=
        state == LocalRequest::State::waiting || state == LocalRequest::State::stopped ? 1 : 0;
    const Json card = state == LocalRequest::State::answered
                          ? Json::parse(request.answer(), nullptr, false)
                          : Json();
    if (!card.is_object()) continue;
    auto& [job, best] = jobs[card.value("job", "")];
    job.name = card.value("job", "");
    job.ranks = card.value("ranks", 0U);
    job.statistics = card.value("statistics", "");
    job.processes.push_back(card.value("pid", 0U));
    const std::pair merit(card.value<std::int64_t>("knows", 0),
                          -card.value<std::int64_t>("rank", 0));
    if (job.contact != 0 && merit <= best) continue;
    job.contact = std::strtoull(id.c_str(), nullptr, 16);
    best = merit;
  }
  for (auto& [name, entry] : jobs) found.jobs.push_back(std::move(entry.first));
  return found;
}

Result<std::string> ask_job(const RunningJob& job, std::chrono::milliseconds patience) {
  LocalRequest request(status::socket_of(job.contact),
                       fmt::format("{}{}", status::gather_request, patience.count()));
  const Duration bound = patience + status::Gatherer::bound(std::max(job.ranks, 2U), patience);
  if (request.wait(Clock::now() + bound) == LocalRequest::State::answered) return request.answer();
  return fail(Status::timed_out,
              "job {} gave no answer; it may be ending, or busy with other questions. Try again",
              job.name);
}

}  // namespace weft
