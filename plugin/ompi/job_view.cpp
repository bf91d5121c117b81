#include "plugin/ompi/job_view.hpp"

#include <fmt/core.h>

#include "plugin/ompi/coll/activity.hpp"
#include "plugin/ompi/communicator.hpp"
#include "plugin/ompi/directory.hpp"

namespace weft::ompi {

std::vector<JobView::Member> MpiJobView::members() {
  std::vector<Member> members;
  const ProcessName first = weft_host_own_name() >> 32 << 32;
  for (std::uint32_t rank = 0; rank < weft_host_job_size(); ++rank) {
    if (const auto card = Directory::look_up(first + rank))
      members.push_back({card->address, rank, card->node()});
  }
  return members;
}

// Communicators of different ranks may have one context, but then not one first process.
std::vector<JobView::Communicator> MpiJobView::communicators() {
  constexpr std::size_t most_idle = 64;
  std::vector<Communicator> listed;
  ompi::Communicator::for_each([&](ompi::Communicator& each) {
    const CollectiveActivity& activity = each.activity();
    const char* collective = activity.collective();
    if (listed.size() >= most_idle && collective == nullptr) return;
    listed.push_back({.context = each.context(),
                      .id = fmt::format("{:x}.{:x}", each.first_process(), each.context()),
                      .name = weft_host_communicator_name(each.handle()),
                      .calls = activity.calls(),
                      .collective = collective != nullptr ? collective : "",
                      .pending = activity.pending()});
  });
  return listed;
}

JobView::Tag MpiJobView::explain(std::uint64_t tag, std::uint64_t ignore) {
  const auto context = static_cast<std::uint32_t>(tag >> 32);
  const auto own = static_cast<int>(tag);
  if (ignore != 0) return {context};
  return {context, own, own < 0 ? weft_host_collective_of(own) : ""};
}

JobView::Collectives MpiJobView::collectives() { return CollectiveActivity::of_process(); }

bool MpiJobView::is_finalizing() { return weft_host_is_finalizing(); }

}  // namespace weft::ompi
