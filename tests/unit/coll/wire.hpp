#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/base/clock.hpp"

namespace weft::coll::simulation {

/// Each node's link to one switch that never congests. Processors take no time.
class Wire {
 public:
  struct Figures {
    double gigabits = 100;
    Duration latency = std::chrono::microseconds(1);
    Duration gap = std::chrono::nanoseconds(50);  ///< The least time of a message on a link.
  };

  Wire(const Figures& figures, std::size_t nodes)
      : figures_(figures), sends_until_(nodes), receives_until_(nodes) {}

  /// Gives the time at which the first bit leaves.
  Time send(std::uint32_t node, std::size_t bytes, Time now) {
    return book(sends_until_[node], bytes, now);
  }
  /// Gives the time at which the last bit of such a message has arrived.
  Time receive(std::uint32_t node, std::size_t bytes, Time left) {
    book(receives_until_[node], bytes, left);
    return receives_until_[node] + figures_.latency;
  }
  Time carry(std::uint32_t from, std::uint32_t to, std::size_t bytes, Time now) {
    return receive(to, bytes, send(from, bytes, now));
  }

 private:
  Time book(Time& busy_until, std::size_t bytes, Time now) const {
    constexpr std::size_t mtu = 4096;
    constexpr std::size_t headers = 58;  // InfiniBand's own, and a message's envelope.
    const std::size_t packets = bytes / mtu + 1;
    const auto bits = static_cast<double>(8 * (bytes + packets * headers));
    const Time start = std::max(busy_until, now);
    busy_until = start + std::max(figures_.gap,
                                  Duration(static_cast<std::int64_t>(bits / figures_.gigabits)));
    return start;
  }

  Figures figures_;
  std::vector<Time> sends_until_;
  std::vector<Time> receives_until_;
};

}  // namespace weft::coll::simulation
