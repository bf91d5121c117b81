// Real traffic between two endpoints of this process.
#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "tools/weft/doctor/checks.hpp"
#include "tools/weft/doctor/probe.hpp"
#include "weft/datagram.hpp"

namespace weft::tool::doctor {
namespace {

/// One for each protocol: inline, in several packets, and by rendezvous.
constexpr std::array<std::size_t, 3> loopback_sizes = {8, 8 << 10, 256 << 10};

tl::unexpected<Error> test_failed(Status status, std::string message) {
  return tl::unexpected(Error{status, std::move(message)});
}

/// Outlives the endpoints, since a transfer that timed out still points into it.
struct LoopbackBuffers {
  std::vector<std::uint8_t> sent = std::vector<std::uint8_t>(loopback_sizes.back());
  std::vector<std::uint8_t> received = sent;
};

Result<> transfer(Endpoint& sender, Endpoint& receiver, PeerId peer, LoopbackBuffers& buffers,
                  std::size_t size, Patience patience) {
  std::generate_n(buffers.sent.begin(), size, std::minstd_rand(size));
  const iovec source{buffers.sent.data(), size};
  const iovec target{buffers.received.data(), size};
  Status outcome = receiver.receive({.segments = {&target, 1}});
  Status sending = Status::again;
  int pending = 2;
  const auto step = [&] {
    if (sending == Status::again) sending = sender.send({.peer = peer, .segments = {&source, 1}});
    if (sending != Status::again && sending != Status::ok) outcome = sending;
    for (Endpoint* endpoint : {&sender, &receiver}) {
      Completion completion;
      if (endpoint->poll({&completion, 1}) == 0) continue;
      --pending;
      if (completion.status != Status::ok) outcome = completion.status;
    }
    return pending == 0 || outcome != Status::ok;
  };
  if (!repeat_until(step, patience)) outcome = Status::timed_out;
  if (outcome != Status::ok) {
    return test_failed(outcome, fmt::format("a message of {} bytes did not arrive ({})", size,
                                            to_string(outcome)));
  }
  if (std::equal(buffers.sent.begin(), buffers.sent.begin() + size, buffers.received.begin()))
    return {};
  return test_failed(Status::device_error,
                     fmt::format("a message of {} bytes arrived changed", size));
}

Result<> loop_back(Lane lane, const Settings& settings, Patience patience) {
  LoopbackBuffers buffers;
  Result<Probe> sender = Probe::open(lane, settings, patience);
  if (!sender) return tl::unexpected(sender.error());
  Result<Probe> receiver = Probe::open(lane, settings, patience);
  if (!receiver) return tl::unexpected(receiver.error());
  const Result<PeerId> peer = sender->addresses->insert(receiver->endpoint.address());
  if (!peer) return tl::unexpected(peer.error());
  for (const std::size_t size : loopback_sizes) {
    Result<> done = transfer(sender->endpoint, receiver->endpoint, *peer, buffers, size, patience);
    if (done) continue;
    const std::string cause = sender->endpoint.failure(*peer);
    if (!cause.empty()) done.error().message += ": " + cause;
    return done;
  }
  if (sender->endpoint.statistics().lane(lane).messages >= loopback_sizes.size()) return {};
  return test_failed(Status::unreachable, "the messages took another lane");
}

Result<> multicast_loop_back(const Settings& settings, Patience patience) {
  // A group of its own in 239.192.0.0/16, which is scoped to the organisation.
  const std::uint64_t token = std::random_device()();
  const in_addr address{htonl(0xefc00000 | (token & 0xffff))};
  auto endpoint = DatagramEndpoint::open({.settings = &settings, .receive_depth = 16});
  if (!endpoint) return tl::unexpected(endpoint.error());
  const Result<MulticastGroup> group = endpoint->join(address);
  if (!group) return tl::unexpected(group.error());
  int steps = 0;
  const auto step = [&] {
    if (steps++ % 256 == 0) endpoint->send(*group, {.data = token});
    Datagram datagram;
    return endpoint->poll({&datagram, 1}) == 1 && datagram.multicast && datagram.data == token;
  };
  if (repeat_until(step, patience)) return {};
  return test_failed(Status::timed_out, "the join succeeded, but no datagram came back");
}

std::string multicast_remedy(const PortDescription& port, const Error& error) {
  if (error.status == Status::unsupported) return "FI_WEFT_BCAST=off does without.";
  return fmt::format("{} `weft mcast` tests it between hosts. FI_WEFT_BCAST=off does without.",
                     port.is_ethernet
                         ? "Give the port an IPv4 address and let the switches pass IGMP."
                         : "Every join needs a subnet manager, and the IPoIB interface of the port "
                           "and partition up with an IPv4 or link-local IPv6 address.");
}

}  // namespace

Finding check_lane(Lane lane, const Settings& settings, Patience patience) {
  const std::string check = fmt::format("lane_{}", to_string(lane));
  const Result<PortDescription> port = chosen_port(settings);
  if (lane != Lane::shm && !port) return {check, Severity::note, "not tested: no port is usable"};
  const bool unsupported = lane == Lane::xrc && !port->supports_xrc;
  const Result<> done = unsupported ? test_failed(Status::unsupported, port->device + " has no XRC")
                                    : loop_back(lane, settings, patience);
  if (done) return {check, Severity::ok, "messages of 8 B to 256 KiB arrive intact"};
  if (!settings.lanes[lane]) {
    return {check, Severity::note, done.error().message + "; FI_WEFT_LANES does not use this lane"};
  }
  return {check,
          unsupported && (settings.lanes.ud || settings.lanes.rc) ? Severity::warning
                                                                  : Severity::failure,
          done.error().message,
          fmt::format("Mend the other findings first; FI_WEFT_LOG=debug shows more. To run "
                      "meanwhile, leave {} out of FI_WEFT_LANES.",
                      to_string(lane))};
}

Finding check_multicast(const Settings& settings, Patience patience) {
  if (settings.bcast == BcastMode::off) {
    return {"multicast", Severity::note, "not tested: FI_WEFT_BCAST is off"};
  }
  const Result<PortDescription> port = chosen_port(settings);
  if (!port) return {"multicast", Severity::note, "not tested: no port is usable"};
  const Result<> done = multicast_loop_back(settings, patience);
  if (done) return {"multicast", Severity::ok, "a group can be joined, and delivers"};
  const Severity severity =
      settings.bcast == BcastMode::multicast ? Severity::failure : Severity::warning;
  return {"multicast", severity, done.error().message, multicast_remedy(*port, done.error())};
}

}  // namespace weft::tool::doctor
