#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "tests/traffic.hpp"
#include "weft/endpoint.hpp"

namespace weft::faults {

using namespace std::chrono_literals;
using test::Bytes;
using test::fill_pattern;
using test::pattern;

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;

/// Repeats `done` with short naps. Throws if that takes absurdly long.
void await(const std::function<bool()>& done);

/// An operation's buffer and outcome. Its address is the operation's context.
struct Request {
  Bytes bytes;
  std::optional<Completion> outcome = {};
};

/// An endpoint, with shorthand for sending patterns and checking them.
class Talker {
 public:
  Settings settings;
  RegionTable regions;
  bool thread_safe = false;

  /// Replaces the endpoint and its address table.
  Result<> open();
  void close();
  Endpoint& endpoint() { return endpoint_.value(); }
  AddressTable& addresses() { return *addresses_; }
  Statistics statistics() { return endpoint().statistics(); }

  /// Records the outcomes that are ready, and says whether there were any.
  bool poll();
  void poll_until(const std::function<bool()>& done);
  void poll_for(std::chrono::milliseconds time);

  /// These start an operation. A message holds the pattern of its data word, `seed`.
  Request& send(PeerId peer, std::size_t size, std::uint64_t seed = 0, Flags flags = Flags::none);
  Request& receive(PeerId peer, std::size_t size);
  Request& write(PeerId peer, RemoteRange range, std::uint64_t seed, Flags flags = Flags::none);
  Request& read(PeerId peer, RemoteRange range, Flags flags = Flags::none);
  Request& send_from(PeerId peer, std::span<std::uint8_t> memory, std::uint64_t seed = 0,
                     Flags flags = Flags::none);
  Request& receive_into(PeerId peer, std::span<std::uint8_t> memory);

  /// Waits for the outcome and forgets the request. Checks a message against its pattern.
  Completion finish(Request& request);
  /// The same, for an operation that must succeed.
  Completion succeed(Request& request);

  /// Both sides call these. A stream is `count` messages of mixed sizes in each direction,
  /// which must arrive once and in order; `midway` is called with half of them under way.
  void exchange(PeerId peer, std::size_t size);
  void stream(PeerId peer, std::size_t count, const std::function<void()>& midway = {});
  /// Talks until the peer is on the best lane that both have.
  void warm_up(PeerId peer);

 private:
  Request& add(Bytes bytes) { return requests_.emplace_back(Request{std::move(bytes)}); }
  void start_send(Request& request, PeerId peer, iovec part, std::uint64_t seed, Flags flags);
  void start_access(Status (Endpoint::*start)(const Access&), const Access& access);
  void start_receive(Request& request, PeerId peer, iovec part);

  std::list<Request> requests_;
  std::unique_ptr<AddressTable> addresses_;
  std::optional<Endpoint> endpoint_;
  std::uint64_t exchanges_ = 0;
};

}  // namespace weft::faults
