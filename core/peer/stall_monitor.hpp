#pragma once

#include "core/peer/connection_table.hpp"

namespace weft::peer {

/// Runs each RC connection's StallWatch on RoCE. InfiniBand loses too little to need it.
class StallMonitor {
 public:
  explicit StallMonitor(ConnectionTable& connections) : connections_(connections) {}

  void tick(Time now);
  Time deadline() const;

 private:
  void check(Trunk& trunk, Time now);

  ConnectionTable& connections_;
  Time next_check_;
};

}  // namespace weft::peer
