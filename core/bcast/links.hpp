#pragma once

#include <array>
#include <deque>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/bcast/packet.hpp"
#include "weft/endpoint.hpp"

namespace weft::bcast {

/// The trees' edges, for all groups: an Endpoint of its own, and the buffers for its messages.
class Links {
 public:
  class Listener {
   public:
    virtual void on_message(ByteView message) = 0;
    /// Called once for each peer.
    virtual void on_failure(PeerId peer) = 0;

   protected:
    ~Listener() = default;
  };

  static Result<std::unique_ptr<Links>> open(const Settings& settings);

  Endpoint& endpoint() { return *endpoint_; }

  /// From now on the peer's death is noticed, even if nothing is sent to it.
  Result<PeerId> add_peer(const Address& address);
  bool has_failed(PeerId peer) const { return failed_.contains(peer); }

  /// Copies the packet. The groups' windows bound how many can wait.
  void send(PeerId peer, const Envelope& envelope, const Packet& packet);

  /// False if nothing happened.
  bool poll(Listener& listener);
  /// Whether some operation waits for room in the endpoint, which no descriptor will signal.
  bool is_backed_up() const { return !waiting_.empty(); }
  bool is_sending() const { return sends_ > 0; }

 private:
  struct Buffer {
    enum class Use : std::uint8_t { send, receive, watch };

    Use use = Use::send;
    PeerId peer = any_peer;
    std::size_t size = 0;
    std::array<std::byte, max_packet_size> bytes;
  };

  Links() = default;
  Buffer& take_buffer(Buffer::Use use, PeerId peer, std::size_t size);
  void start_waiting();
  Status start(Buffer& buffer);
  void finish(Buffer& buffer, Status status);

  std::deque<Buffer> buffers_;
  std::vector<Buffer*> free_;
  std::deque<Buffer*> waiting_;
  std::size_t sends_ = 0;
  std::unordered_map<std::uint64_t, PeerId> peers_;  ///< By endpoint id.
  std::unordered_set<PeerId> failed_;
  std::vector<PeerId> newly_failed_;
  AddressTable addresses_;
  std::optional<Endpoint> endpoint_;
};

}  // namespace weft::bcast
