#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/base/descriptor.hpp"
#include "core/lane/address.hpp"
#include "core/protocol/partner.hpp"
#include "weft/endpoint.hpp"

namespace weft::msg {

class Worker;

/// Lends an endpoint's untagged messages to a second user, which may run on the service thread.
///
/// Whoever polls the endpoint moves these messages too, but gets none of their completions. What
/// arrives waits in a mailbox with a lock of its own, so that looking at it disturbs no poller.
/// Peers are named by their addresses, and need no entry in the endpoint's table.
class Sideband {
 public:
  static constexpr std::size_t max_size = 4096;

  struct LostPeer {
    std::uint64_t endpoint = 0;
    std::string cause;
  };
  struct News {
    std::vector<std::vector<std::byte>> messages;
    std::vector<LostPeer> lost;  ///< They come after all that those peers have sent.
  };

  /// `signal` is an eventfd.
  Sideband(Worker& worker, Descriptor signal);

  // These need the endpoint's lock.
  /// Copies the message. It is dropped if the peer has failed.
  void send(const lane::EndpointAddress& peer, ByteView head, ByteView body);
  /// From now on the peer's end is news, even if nothing is sent to it.
  void watch(const lane::EndpointAddress& peer);
  bool progress();
  bool is_blocked() const { return !waiting_.empty(); }
  void on_failure(const protocol::Partner& peer);
  void mark_awaited();

  // These are safe on any thread.
  News take_news();
  /// False if there is news already. Otherwise the next news signals the descriptor.
  bool prepare_wait();
  int descriptor() const { return signal_.get(); }
  bool is_sending() const { return sends_.load(std::memory_order_relaxed) != 0; }

 private:
  struct Buffer {
    std::optional<lane::EndpointAddress> destination;  ///< Empty for a receive.
    std::size_t size = max_size;
    std::array<std::byte, max_size> bytes;
  };

  void start_waiting();
  Status start(Buffer& buffer);
  void end(Buffer& buffer, const Completion& completion);
  void post(const std::function<void(News&)>& add);

  Worker& worker_;
  std::deque<Buffer> buffers_;
  std::vector<Buffer*> free_;
  std::deque<Buffer*> waiting_;
  std::unordered_set<std::uint64_t> watched_;
  std::atomic<std::size_t> sends_{0};

  Descriptor signal_;
  std::mutex mailbox_mutex_;
  News mailbox_;
  bool has_sleeper_ = false;
  std::atomic<bool> has_news_{false};
};

/// Gives the endpoint's sideband, which lasts as long as the endpoint.
Result<Sideband*> open_sideband(Endpoint::Impl& endpoint);
/// Runs `body` under the endpoint's lock: on the service thread, or as a call of the application.
void with_lock_of(Endpoint::Impl& endpoint, const std::function<void()>& body);

}  // namespace weft::msg
