#include "core/bcast/channel.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "core/base/error.hpp"
#include "core/bcast/window.hpp"

namespace weft::bcast {
namespace {

// A root is at most a window ahead, so a receiver that is not polling loses nothing. The rest is
// for announcements, and for the batch that is being read.
constexpr DatagramOptions channel_depths = {.receive_depth = window_size + 48, .send_depth = 64};

}  // namespace

in_addr choose_address(const Settings& settings, std::uint64_t leaders) {
  return {htonl(first_group_address + leaders % std::max(settings.bcast_addresses, 1U))};
}

std::string to_string(in_addr address) {
  std::array<char, INET_ADDRSTRLEN> text{};
  return ::inet_ntop(AF_INET, &address, text.data(), text.size());
}

Result<std::unique_ptr<Channel>> Channel::open(const Settings& settings, in_addr address,
                                               std::function<void()> on_arrival) {
  DatagramOptions options = channel_depths;
  options.settings = &settings;
  auto endpoint = DatagramEndpoint::open(options);
  if (!endpoint) return fail(endpoint);
  const auto group = endpoint->join(address);
  if (!group) return fail(group);
  std::unique_ptr<Channel> channel(
      new Channel(std::move(*endpoint), *group, std::move(on_arrival)));
  if (!channel->watch_.started()) return fail(channel->watch_.started());
  return channel;
}

Channel::Channel(DatagramEndpoint endpoint, MulticastGroup group, std::function<void()> on_arrival)
    : endpoint_(std::move(endpoint)),
      group_(group),
      watch_(endpoint_.wait_descriptor(), std::move(on_arrival), service::Watch::Trigger::edge) {}

std::size_t Channel::fragment_size() const {
  return std::min(endpoint_.max_size(), max_packet_size) - header_size;
}

bool Channel::send(const Envelope& envelope, const Packet& packet) {
  auto header = encode_header(envelope, packet);
  const std::array segments = {
      iovec{header.data(), header.size()},
      iovec{const_cast<std::byte*>(packet.payload.data()), packet.payload.size()}};
  return endpoint_.send(group_, {.segments = segments}) != Status::again;
}

}  // namespace weft::bcast
