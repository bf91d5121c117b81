#pragma once

#include <memory>

#include "core/verbs/device.hpp"
#include "weft/cm.hpp"

namespace weft::cm {

/// An id's options with the defaults filled in.
struct IdTraits {
  PortSpace space = PortSpace::tcp;
  QpType type = QpType::rc;
  std::optional<QKey> qkey;
  bool exclusive = false;
};

/// What one engine does for one id. To it every QP is self-managed, and every call comes in a
/// state that allows it, with the channel locked.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Result<> bind(const Address& local) = 0;
  virtual Result<> listen(std::uint32_t backlog) = 0;
  virtual Result<> resolve(const Address& remote) = 0;
  virtual Result<> connect(const ConnectOptions& options) = 0;
  virtual Result<> accept(const ConnectOptions& options) = 0;
  virtual Result<> reject(std::span<const std::byte> private_data) = 0;
  virtual Result<> establish() = 0;
  virtual void notify_data() = 0;
  virtual Result<> disconnect() = 0;
  virtual Result<> join(const Address& group, JoinMode mode) = 0;
  virtual void leave(const Address& group) = 0;
  virtual Result<verbs::Transition> transition(ibv_qp_state state) const = 0;

  virtual Address local_address() const = 0;
  virtual Address remote_address() const = 0;
  /// Null while the id is not tied to one port.
  virtual const std::shared_ptr<verbs::Device>& device() const = 0;
  virtual std::uint8_t port_number() const = 0;

  IdKey key = {};
};

/// Where engines put what happened.
class EventSink {
 public:
  virtual void post(IdKey id, Event event) = 0;
  /// Makes an id for an incoming request, and posts its connect_request.
  virtual void admit(IdKey listener, std::unique_ptr<Backend> request, Event event) = 0;

 protected:
  ~EventSink() = default;
};

}  // namespace weft::cm
