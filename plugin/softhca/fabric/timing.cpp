#include "plugin/softhca/fabric/timing.hpp"

#include <algorithm>

namespace weft::soft {
namespace {

constexpr std::uint64_t infiniband_overhead = 26;
constexpr std::uint64_t roce_overhead = 82;

Nanoseconds time_on_link(const Port& port, std::uint64_t bytes, std::uint32_t mtu) {
  const std::uint64_t packets = std::max<std::uint64_t>((bytes + mtu - 1) / mtu, 1);
  const std::uint64_t whole =
      bytes + packets * (port.ethernet ? roce_overhead : infiniband_overhead);
  return static_cast<Nanoseconds>(whole * 8 / port.gigabits);
}

/// Gives the time at which the link is free again.
Nanoseconds book(std::atomic<Nanoseconds>& busy_until, Nanoseconds start, Nanoseconds length) {
  Nanoseconds before = busy_until;
  while (!busy_until.compare_exchange_weak(before, std::max(before, start) + length)) {
  }
  return std::max(before, start) + length;
}

}  // namespace

// The switch cuts through: the receiver's link starts when the sender's does, if it is free.
Nanoseconds book_wire(Port& from, Port* to, std::uint64_t bytes, Nanoseconds start) {
  const std::uint32_t mtu = to != nullptr ? std::min(from.mtu, to->mtu) : from.mtu;
  const Nanoseconds leaving = time_on_link(from, bytes, mtu);
  const Nanoseconds left = book(from.sends_until, start, leaving);
  if (to == nullptr) return left + wire_latency;
  return std::max(left, book(to->receives_until, left - leaving, time_on_link(*to, bytes, mtu))) +
         wire_latency;
}

}  // namespace weft::soft
