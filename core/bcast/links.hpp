#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/base/bytes.hpp"
#include "core/bcast/packet.hpp"
#include "core/msg/sideband.hpp"
#include "weft/endpoint.hpp"

namespace weft::bcast {

/// The trees' edges, for all groups: the sideband of the application's endpoint, or of one that is
/// opened for them.
class Links {
 public:
  class Listener {
   public:
    virtual void on_message(ByteView message) = 0;
    /// Called once for each peer.
    virtual void on_failure(std::uint64_t endpoint) = 0;

   protected:
    ~Listener() = default;
  };

  /// `shared` may be null.
  static Result<std::unique_ptr<Links>> open(const Settings& settings, Endpoint* shared);

  Endpoint& endpoint() { return *endpoint_; }
  bool is_shared() const { return !own_; }

  /// From now on the peer's death is noticed, even if nothing is sent to it.
  void watch(const lane::EndpointAddress& peer);
  /// Null unless the peer has failed.
  const std::string* failure(std::uint64_t endpoint) const;

  /// Copies the packet. The groups' windows bound how many can wait.
  void send(const lane::EndpointAddress& peer, const Envelope& envelope, const Packet& packet);
  bool is_sending() const { return sideband_->is_sending(); }

  /// False if nothing happened. A shared endpoint is polled by its owner.
  bool poll(Listener& listener);
  bool prepare_wait() { return (!own_ || own_->prepare_wait()) && sideband_->prepare_wait(); }
  int wait_descriptor() const { return sideband_->descriptor(); }

 private:
  Links() = default;

  AddressTable addresses_;
  std::optional<Endpoint> own_;
  Endpoint* endpoint_ = nullptr;
  msg::Sideband* sideband_ = nullptr;
  std::unordered_map<std::uint64_t, std::string> failures_;
};

}  // namespace weft::bcast
