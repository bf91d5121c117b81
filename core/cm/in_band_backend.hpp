#pragma once

#include <functional>
#include <set>

#include "core/cm/carrier.hpp"
#include "core/cm/rdmacm_backend.hpp"

namespace weft::cm {

/// Requests start their private data with the two IP addresses and the source port, as those of
/// rdma_cm do. So both engines leave the same room.
inline constexpr std::size_t ip_header_size = 36;

/// What the in-band ids of one channel share.
struct InBandHost {
  std::shared_ptr<Carrier> carrier;
  EventSink& sink;
  /// Only the kernel can join groups; this opens the way to it on first use.
  std::function<Result<RdmacmEngine*>()> rdmacm;
  std::set<std::pair<PortSpace, std::uint16_t>> bound_ports = {};

  /// Passes the engine's waiting events to their ids.
  void deliver_events() const;
};

class InBandBackend final : public Backend {
 public:
  InBandBackend(InBandHost& host, const IdTraits& traits) : host_(host), traits_(traits) {}
  ~InBandBackend() override;

  void handle(InBandEvent event);

  Result<> bind(const Address& local) override;
  Result<> listen(std::uint32_t backlog) override;
  Result<> resolve(const Address& remote) override;
  Result<> connect(const ConnectOptions& options) override;
  Result<> accept(const ConnectOptions& options) override;
  Result<> reject(std::span<const std::byte> private_data) override;
  Result<> establish() override { return engine().establish(*connection_); }
  void notify_data() override { engine().notify_data(*connection_); }
  Result<> disconnect() override { return engine().disconnect(*connection_, Clock::now()); }
  Result<> join(const Address& group, JoinMode mode) override;
  void leave(const Address& group) override { joiner_->leave(group); }
  Result<verbs::Transition> transition(ibv_qp_state state) const override;

  Address local_address() const override;
  Address remote_address() const override { return remote_; }
  const std::shared_ptr<verbs::Device>& device() const override { return port().device; }
  std::uint8_t port_number() const override { return port().number; }

 private:
  InBandEngine& engine() const { return host_.carrier->engine(); }
  const verbs::Port& port() const { return host_.carrier->port(); }
  Service service(std::uint16_t port) const;
  QKey qkey() const;
  Result<> adopt(Result<Connection*> connection);
  void on_request(InBandEvent event);

  InBandHost& host_;
  IdTraits traits_;
  std::uint16_t local_port_ = 0;
  bool owns_port_ = false;
  Address remote_;
  Connection* connection_ = nullptr;
  std::unique_ptr<RdmacmBackend> joiner_;
};

}  // namespace weft::cm
