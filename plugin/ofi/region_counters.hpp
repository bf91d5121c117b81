#pragma once

#include <mutex>
#include <set>

namespace weft::ofi {

class Endpoint;
class Waitable;

/// A write to a region can come through any endpoint of its domain, so each counter that has been
/// bound to a region listens to them all. Its lock is taken before those in waitable.hpp.
class RegionCounters {
 public:
  void add(Endpoint& endpoint);
  /// Also takes all listeners from the endpoint, while none of the counters can close.
  void remove(Endpoint& endpoint);
  void add(Waitable& counter);
  void remove(Waitable& counter);

 private:
  std::mutex mutex_;
  std::set<Endpoint*> endpoints_;
  std::set<Waitable*> counters_;
};

}  // namespace weft::ofi
