#include "core/msg/revocation.hpp"

#include <thread>

namespace weft::msg {

void revoke_grants(Worker& worker, AsyncProgress& async,
                   const std::function<void(protocol::Grantor&)>& begin) {
  constexpr Duration patience = std::chrono::seconds(1);
  constexpr Duration longest_spin = std::chrono::milliseconds(1);
  constexpr Duration nap = std::chrono::microseconds(100);

  protocol::Grantor& grantor = worker.grantor();
  // Time in which this process did not run says nothing about its peers.
  Duration waited{};
  const auto has_ended = [&] {
    const bool ends = !grantor.is_revoking() || waited >= patience;
    if (ends) grantor.finish_revoking();
    return ends;
  };
  bool ended = async.intervene([&] {
    begin(grantor);
    return has_ended();
  });
  for (Time last = Clock::now(); !ended;) {
    waited < longest_spin ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
    const Time now = Clock::now();
    waited += std::min(now - std::exchange(last, now), patience / 100);
    ended = async.intervene([&] {
      worker.want_tick();
      worker.progress();
      return has_ended();
    });
  }
}

}  // namespace weft::msg
