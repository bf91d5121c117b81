#include "plugin/ofi/region_counters.hpp"

#include "plugin/ofi/endpoint.hpp"

namespace weft::ofi {

void RegionCounters::add(Endpoint& endpoint) {
  const std::lock_guard lock(mutex_);
  endpoints_.insert(&endpoint);
  for (Waitable* counter : counters_) endpoint.add_listener(counter, Queues{});
}

void RegionCounters::remove(Endpoint& endpoint) {
  const std::lock_guard lock(mutex_);
  endpoints_.erase(&endpoint);
  endpoint.remove_listeners();
}

void RegionCounters::add(Waitable& counter) {
  const std::lock_guard lock(mutex_);
  counters_.insert(&counter);
  for (Endpoint* endpoint : endpoints_) endpoint->add_listener(&counter, Queues{});
}

void RegionCounters::remove(Waitable& counter) {
  const std::lock_guard lock(mutex_);
  if (counters_.erase(&counter) == 0) return;
  for (Endpoint* endpoint : endpoints_) endpoint->remove_listener(counter);
}

}  // namespace weft::ofi
