#include "tools/weft/doctor/probe.hpp"

#include <thread>

namespace weft::tool::doctor {

Result<Probe> Probe::open(Lane lane, Settings settings, Patience patience) {
  for (const Lane other : all_lanes) settings.lanes[other] = other == lane;
  settings.peer_timeout = patience;
  settings.max_connections = Settings{}.max_connections;
  settings.eager_limit = settings.shm_eager_limit = Settings{}.eager_limit;
  auto addresses = std::make_unique<AddressTable>();
  auto endpoint = Endpoint::open({.addresses = addresses.get(), .settings = &settings});
  if (!endpoint) return tl::unexpected(endpoint.error());
  return Probe{std::move(addresses), std::move(*endpoint)};
}

bool repeat_until(const std::function<bool()>& step, Patience patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!step()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

}  // namespace weft::tool::doctor
