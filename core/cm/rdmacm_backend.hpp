#pragma once

#include <map>
#include <set>

#include "core/cm/backend.hpp"
#include "core/cm/join.hpp"

namespace weft::cm {

/// What the librdmacm ids of one channel share.
struct RdmacmEngine {
  RdmacmChannel channel;
  EventSink& sink;
  std::chrono::milliseconds timeout;
  /// Held to the channel's end, since the application may have registered memory on them.
  std::set<std::shared_ptr<verbs::Device>> devices = {};
  /// The joins that were lost, and wait to be tried again.
  std::set<Join*> rejoining = {};

  int timeout_milliseconds() const { return static_cast<int>(timeout.count()); }
  /// Passes the kernel's waiting events to their ids.
  void progress();
  /// When `progress` is due although no event waits.
  Time deadline() const;
};

/// An id of the kernel's CM. Its QP lives on Weft's own context of the same device.
class RdmacmBackend final : public Backend {
 public:
  RdmacmBackend(RdmacmEngine& engine, const IdTraits& traits) : engine_(engine), traits_(traits) {}
  ~RdmacmBackend() override;

  /// For an id that only joins groups on behalf of an in-band one.
  Result<> bind_to(const verbs::Port& port);
  /// Unless it is bound first, the id will resolve groups to `port`, whatever the IP routes say.
  void prefer(const verbs::Port& port) { preferred_port_ = port; }
  void handle(const rdma_cm_event& event);

  Result<> bind(const Address& local) override;
  Result<> listen(std::uint32_t backlog) override;
  Result<> resolve(const Address& remote) override;
  Result<> connect(const ConnectOptions& options) override;
  Result<> accept(const ConnectOptions& options) override;
  Result<> reject(std::span<const std::byte> private_data) override;
  Result<> establish() override;
  void notify_data() override;
  Result<> disconnect() override;
  Result<> join(const Address& group, JoinMode mode) override;
  void leave(const Address& group) override;
  Result<verbs::Transition> transition(ibv_qp_state state) const override;

  Address local_address() const override;
  Address remote_address() const override;
  const std::shared_ptr<verbs::Device>& device() const override { return device_; }
  std::uint8_t port_number() const override { return id_ ? id_->port_num : 0; }

 private:
  Result<> create_id();
  bool has_usual_type() const;
  int create_typed_id(SocketAddress local);
  Result<> open_device();
  void resolve_to(const verbs::Port& port);
  rdma_conn_param connection_parameters(const ConnectOptions& options) const;
  Result<> check(int result, std::string_view action) const;

  // rdmacm_events.cpp
  void on_address_resolved();
  void on_request(const rdma_cm_event& event);
  void on_multicast(const rdma_cm_event& event);
  void on_unreachable(const rdma_cm_event& event);
  void post(EventKind kind, const rdma_cm_event& cause, Error error = {Status::ok, {}},
            RejectReason reason = RejectReason::none);
  void post_resolved();
  Error resolution_error(int error_number) const;
  Event describe(EventKind kind, const rdma_cm_event& cause) const;
  QKey qkey() const;

  RdmacmEngine& engine_;
  IdTraits traits_;
  std::shared_ptr<verbs::Device> device_;
  std::optional<verbs::Port> port_;
  std::optional<verbs::Port> preferred_port_;
  Address remote_;
  std::uint8_t peer_responder_resources_ = UINT8_MAX;
  std::uint8_t peer_initiator_depth_ = UINT8_MAX;
  bool disconnected_ = false;
  RdmacmId id_;
  std::map<Address, std::unique_ptr<Join>> joins_;
};

}  // namespace weft::cm
