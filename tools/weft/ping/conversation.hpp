#pragma once

#include <deque>
#include <functional>

#include "tools/weft/ping/link.hpp"

namespace weft::tool {

/// One side's links, their channel, and every kind of waiting. Each wait is bounded.
class Conversation {
 public:
  struct Options {
    cm::ChannelOptions channel;
    cm::IdOptions id;
    bool self_managed = false;
    std::uint32_t depth = 4;
  };
  /// Readies a link that has its QP, and returns the private data to send.
  using Prepare = std::function<std::vector<std::byte>(Link&, const cm::Event&)>;

  explicit Conversation(const Options& options);

  cm::Channel& channel() { return channel_; }
  /// The link that carries data: the client's first, which need not reach the server first.
  Link& first() { return *first_; }
  void set_first(Link& link) { first_ = &link; }
  Link& add_link(cm::Id id);
  Seconds timeout() const { return options_.channel.timeout; }

  /// Makes `count` connections at once, and returns the private data that the first got back.
  /// `prepare` sees each link, the first one first.
  std::vector<std::byte> dial(const cm::Address& server, std::uint64_t count,
                              const Prepare& prepare);
  /// Returns the address that clients resolve.
  cm::Address listen(const cm::Address& local);
  /// Waits, for as long as it takes, for a client. Then accepts until `expected` connections,
  /// which `prepare` may raise, are established.
  void answer(const std::uint64_t& expected, const Prepare& prepare);
  /// Acts on the events that are waiting, such as a rejoin.
  void take_events();
  /// Disconnects every link and waits until that is done.
  void hang_up();
  /// Waits until the peer has disconnected every link.
  void await_hang_up();

  /// These use the first link. `receive` gives nothing at the limit or once the peer has left.
  std::optional<ibv_wc> receive(Seconds limit);
  /// Ends the run if nothing comes, unless the peer has left.
  std::optional<ibv_wc> receive_unless_left();
  /// Ends the run if nothing comes.
  ibv_wc receive();
  void send(std::span<std::byte> data, std::optional<std::uint32_t> immediate = {});
  void rdma(ibv_wr_opcode opcode, std::span<std::byte> data, const RemoteRange& remote);
  /// Ends the run unless a datagram of `size` fits the first link's port.
  void require_fit(std::uint64_t size);

 private:
  cm::Event next_event();
  void note(const cm::Event& event);
  std::optional<ibv_wc> await(std::optional<ibv_wc> (Link::*poll)(), Seconds limit);
  void await_send();

  Options options_;
  cm::Channel channel_;
  cm::Id listener_;
  std::deque<Link> links_;
  Link* first_ = nullptr;
  std::uint64_t established_ = 0;
  std::uint64_t disconnected_ = 0;
};

/// The bytes of a message, and a message from the start of some bytes (padded with zeros).
template <typename Message>
std::vector<std::byte> bytes_of(const Message& message) {
  const auto bytes = std::as_bytes(std::span(&message, 1));
  return {bytes.begin(), bytes.end()};
}
template <typename Message>
Message message_in(std::span<const std::byte> bytes) {
  Message message = {};
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof message),
              reinterpret_cast<std::byte*>(&message));
  return message;
}

}  // namespace weft::tool
