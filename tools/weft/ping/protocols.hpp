#pragma once

#include "tools/weft/ping/conversation.hpp"

namespace weft::tool {

inline constexpr std::uint64_t longest_ping = 1 << 30;
inline constexpr std::uint64_t most_connections = 1'000'000;

struct PingPlan {
  cm::Address server;
  std::uint64_t count = 0;
  std::uint64_t size = 0;
  std::uint64_t connections = 1;
};

/// Weft's own: each message comes back. XRC goes one way only, so there the client sends it,
/// then writes it and reads it back. The server learns the plan from the request.
void echo_client(Conversation& conversation, const PingPlan& plan);
void echo_server(Conversation& conversation, const PingPlan& plan);

/// rping's: the server reads the client's buffer, and writes it back into another.
void rping_client(Conversation& conversation, const PingPlan& plan);
void rping_server(Conversation& conversation, const PingPlan& plan);

/// udaddy's: a burst of datagrams, then as many in reply.
void udaddy_client(Conversation& conversation, const PingPlan& plan);
void udaddy_server(Conversation& conversation, const PingPlan& plan);

/// Dials, and prints how long that took.
std::vector<std::byte> dial_and_report(Conversation& conversation, const PingPlan& plan,
                                       const Conversation::Prepare& prepare);

class RoundTrips {
 public:
  void add(Seconds time);
  std::uint64_t count() const { return count_; }
  void report(std::uint64_t sent, std::uint64_t size) const;

 private:
  std::uint64_t count_ = 0;
  Seconds least_ = Seconds::max();
  Seconds most_ = {};
  Seconds total_ = {};
};

}  // namespace weft::tool
