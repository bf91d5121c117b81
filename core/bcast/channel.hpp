#pragma once

#include <netinet/in.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "core/base/service_thread.hpp"
#include "core/bcast/channel_mover.hpp"
#include "core/bcast/packet.hpp"
#include "weft/datagram.hpp"

namespace weft::bcast {

/// One of the first BCAST_ADDRESSES of Weft's addresses, for the leaders with this hash.
in_addr choose_address(const Settings& settings, std::uint64_t leaders);
std::string to_string(in_addr address);

/// A joined multicast address. Groups that chose the same one share it, and their ids keep them
/// apart: so a duplicated communicator costs the switches nothing.
class Channel {
 public:
  /// `on_arrival` runs on the service thread, after prepare_wait().
  static Result<std::unique_ptr<Channel>> open(const Settings& settings, in_addr address,
                                               std::function<void()> on_arrival);

  std::size_t fragment_size() const { return fragment_size_; }
  /// False if there is no room just now. Any other failure is a loss, which gets repaired.
  bool send(const Envelope& envelope, const Packet& packet);
  std::size_t poll(std::span<Datagram> out);
  bool prepare_wait() { return !mover_.is_ready() && joined_.endpoint.prepare_wait(); }

  /// Keeps the channel open. It may be dropped on any thread.
  using Share = std::unique_ptr<Channel, void (*)(Channel*)>;
  Share share() {
    ++users_;
    return {this, [](Channel* channel) { --channel->users_; }};
  }
  static Share none() { return {nullptr, nullptr}; }
  bool is_used() const { return users_ > 0; }

 private:
  Channel(GroupEndpoint joined, const DatagramOptions& options, in_addr address,
          std::function<void()> on_arrival);
  void watch_arrivals();

  GroupEndpoint joined_;
  std::size_t fragment_size_;
  std::function<void()> on_arrival_;
  std::atomic<std::size_t> users_ = 0;
  service::Watch watch_;
  service::Watch move_watch_;
  ChannelMover mover_;
};

}  // namespace weft::bcast
