// What `--timed` imposes. docs/software-hca.md names the source of each figure.
#pragma once

#include "plugin/softhca/fabric/ports.hpp"

namespace weft::soft {

inline constexpr Nanoseconds wire_latency = 600;

/// Books the links of both ports for `bytes` of payload that may leave at `start`. Gives the time
/// at which the last byte has arrived. Without `to`, only the sender's link is booked.
Nanoseconds book_wire(Port& from, Port* to, std::uint64_t bytes, Nanoseconds start);

constexpr Nanoseconds registration_time(std::uint64_t bytes) {
  return 16 * microsecond + static_cast<Nanoseconds>(bytes * 6 / 100);
}

}  // namespace weft::soft
