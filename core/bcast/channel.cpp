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
  auto joined = GroupEndpoint::open(options, address);
  if (!joined) return fail(joined);
  std::unique_ptr<Channel> channel(
      new Channel(std::move(*joined), options, address, std::move(on_arrival)));
  if (!channel->watch_.started()) return fail(channel->watch_.started());
  if (auto started = channel->mover_.start(); !started) return fail(started);
  return channel;
}

Channel::Channel(GroupEndpoint joined, const DatagramOptions& options, in_addr address,
                 std::function<void()> on_arrival)
    : joined_(std::move(joined)),
      fragment_size_(std::min(joined_.endpoint.max_size(), max_packet_size) - header_size),
      on_arrival_(std::move(on_arrival)),
      move_watch_(-1, on_arrival_),
      mover_(options, address, joined_.endpoint, [this] { move_watch_.wake_at(Clock::now()); }) {
  watch_arrivals();
}

void Channel::watch_arrivals() {
  watch_ = service::Watch(joined_.endpoint.wait_descriptor(), on_arrival_,
                          service::Watch::Trigger::edge);
}

// What is lost in a move is repaired like any other loss.
std::size_t Channel::poll(std::span<Datagram> out) {
  if (mover_.is_ready()) [[unlikely]] {
    watch_ = {};
    mover_.exchange(joined_);
    watch_arrivals();
  }
  return joined_.endpoint.poll(out);
}

bool Channel::send(const Envelope& envelope, const Packet& packet) {
  auto header = encode_header(envelope, packet);
  const std::array segments = {
      iovec{header.data(), header.size()},
      iovec{const_cast<std::byte*>(packet.payload.data()), packet.payload.size()}};
  return joined_.endpoint.send(joined_.group, {.segments = segments}) != Status::again;
}

}  // namespace weft::bcast
