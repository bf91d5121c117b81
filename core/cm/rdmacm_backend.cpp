#include "core/cm/rdmacm_backend.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>

#include "core/verbs/transition.hpp"

namespace weft::cm {

RdmacmBackend::~RdmacmBackend() {
  for (const auto& entry : joins_) engine_.rejoining.erase(entry.second.get());
}

Result<> RdmacmBackend::check(int result, std::string_view action) const {
  if (result == 0) return {};
  const int error = errno;
  return fail_errno(error,
                    fmt::format("librdmacm cannot {} {}", action, to_string(remote_address())));
}

bool RdmacmBackend::has_usual_type() const {
  return traits_.space != PortSpace::ib || traits_.type == QpType::rc;
}

Result<> RdmacmBackend::create_id() {
  if (id_) return {};
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(engine_.channel.get(), &id, this,
                     static_cast<rdma_port_space>(traits_.space)) != 0) {
    return fail_errno(errno, "cannot create a librdmacm id");
  }
  id_.reset(id);
  return {};
}

/// rdma_create_id derives the QP type from the port space. Only rdma_create_ep takes both, and it
/// binds as it creates. Returns 0 or an errno value.
int RdmacmBackend::create_typed_id(SocketAddress local) {
  rdma_addrinfo wanted = {.ai_flags = RAI_PASSIVE,
                          .ai_family = local.get()->sa_family,
                          .ai_qp_type = verbs::to_ibv_type(traits_.type),
                          .ai_port_space = verbs::raw(traits_.space),
                          .ai_src_len = local.size(),
                          .ai_src_addr = local.get()};
  rdma_cm_id* made = nullptr;
  if (rdma_create_ep(&made, &wanted, nullptr, nullptr) != 0) return errno;
  RdmacmId id(made);
  if (rdma_migrate_id(made, engine_.channel.get()) != 0) return errno;
  id->context = this;
  id_ = std::move(id);
  return 0;
}

Result<> RdmacmBackend::open_device() {
  if (id_->verbs == nullptr) return {};
  auto opened =
      verbs::move_into(device_, verbs::Device::open(ibv_get_device_name(id_->verbs->device)));
  if (opened) engine_.devices.insert(device_);
  return opened;
}

Result<> RdmacmBackend::bind(const Address& local) {
  auto address = SocketAddress::ip(local.host, local.port);
  int error = 0;
  if (has_usual_type()) {
    if (auto made = create_id(); !made) return made;
    if (rdma_bind_addr(id_.get(), address.get()) != 0) error = errno;
  } else {
    error = create_typed_id(address);
  }
  if (error == 0) return open_device();
  Failure failure = fail_errno(error, fmt::format("cannot bind to {} in the {} space",
                                                  to_string(local), to_string(traits_.space)));
  // The kernel answers EINVAL for an Ethernet address in the IPoIB space.
  if (error == ENODEV || error == EADDRNOTAVAIL ||
      (error == EINVAL && traits_.space == PortSpace::ipoib)) {
    failure.value().status = Status::not_found;
    failure.value().message += traits_.space == PortSpace::ipoib
                                   ? "; that space needs the address of an IPoIB interface"
                                   : "; use the IP address of an RDMA port of this host";
  }
  return failure;
}

Result<> RdmacmBackend::bind_to(const verbs::Port& port) {
  port_ = port;
  if (auto made = create_id(); !made) return made;
  return bind_for_joins(id_.get(), port);
}

void RdmacmBackend::resolve_to(const verbs::Port& port) {
  auto bound = bind_to(port);
  if (bound) bound = open_device();
  if (bound) return post_resolved();
  engine_.sink.post(key, {.kind = EventKind::address_error, .error = bound.error()});
}

Result<> RdmacmBackend::listen(std::uint32_t backlog) {
  if (rdma_listen(id_.get(), static_cast<int>(std::min<std::uint32_t>(backlog, INT_MAX))) == 0)
    return {};
  const int error = errno;
  return fail_errno(error, fmt::format("cannot listen on {}", to_string(local_address())));
}

Result<> RdmacmBackend::resolve(const Address& remote) {
  if (remote.is_in_band()) {
    return fail(Status::invalid_argument, "{} is an in-band address; librdmacm needs an IP address",
                to_string(remote));
  }
  if (!id_ && preferred_port_ && remote.is_multicast()) {
    remote_ = remote;
    resolve_to(*preferred_port_);
    return {};
  }
  if (!id_) {
    const Address any{verbs::ipv4_address(remote.host) ? verbs::gid_of_ipv4(0) : verbs::Gid{}};
    if (auto made = has_usual_type() ? create_id() : bind(any); !made) return made;
  }
  remote_ = remote;
  // An id bound to one address must repeat it, or the kernel may choose another source.
  sockaddr* source = local_address().is_any_host() ? nullptr : rdma_get_local_addr(id_.get());
  auto destination = SocketAddress::ip(remote.host, remote.port);
  if (rdma_resolve_addr(id_.get(), source, destination.get(), engine_.timeout_milliseconds()) !=
      0) {
    engine_.sink.post(key, {.kind = EventKind::address_error, .error = resolution_error(errno)});
  }
  return {};
}

rdma_conn_param RdmacmBackend::connection_parameters(const ConnectOptions& options) const {
  const ibv_device_attr& limits = device_->attributes();
  const auto least = [](int wanted, int own, int peer) {
    return static_cast<std::uint8_t>(std::min({wanted, own, peer}));
  };
  return {.private_data = options.private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(options.private_data.size()),
          .responder_resources =
              least(options.responder_resources, limits.max_qp_rd_atom, peer_initiator_depth_),
          .initiator_depth =
              least(options.initiator_depth, limits.max_qp_init_rd_atom, peer_responder_resources_),
          .retry_count = options.retry_count,
          .rnr_retry_count = options.rnr_retry,
          .srq = options.uses_shared_receive_queue,
          .qp_num = raw(options.qp_number.value_or(QpNumber{}))};
}

Result<> RdmacmBackend::connect(const ConnectOptions& options) {
  rdma_conn_param parameters = connection_parameters(options);
  return check(rdma_connect(id_.get(), &parameters), "connect to");
}

Result<> RdmacmBackend::accept(const ConnectOptions& options) {
  rdma_conn_param parameters = connection_parameters(options);
  return check(rdma_accept(id_.get(), &parameters), "accept");
}

Result<> RdmacmBackend::reject(std::span<const std::byte> private_data) {
  return check(
      rdma_reject(id_.get(), private_data.data(), static_cast<std::uint8_t>(private_data.size())),
      "reject");
}

Result<> RdmacmBackend::establish() {
  return check(rdma_establish(id_.get()), "complete the connection to");
}

void RdmacmBackend::notify_data() { rdma_notify(id_.get(), IBV_EVENT_COMM_EST); }

Result<> RdmacmBackend::disconnect() {
  if (disconnected_) return {};
  return check(rdma_disconnect(id_.get()), "disconnect from");
}

Result<> RdmacmBackend::join(const Address& group, JoinMode mode) {
  const auto address = port_ ? group_on_port(group.host, *port_) : SocketAddress::ip(group.host);
  auto started = Join::start(id_.get(), group, address, mode == JoinMode::send_only);
  if (!started) return fail(started);
  joins_[group] = std::move(*started);
  return {};
}

void RdmacmBackend::leave(const Address& group) {
  if (const auto left = joins_.extract(group)) engine_.rejoining.erase(left.mapped().get());
}

Result<verbs::Transition> RdmacmBackend::transition(ibv_qp_state state) const {
  if (traits_.type == QpType::ud && state != IBV_QPS_INIT) {
    return verbs::transition_to(state, QpType::ud, {});
  }
  verbs::Transition transition{.attributes = {.qp_state = state}};
  ibv_qp_attr& attributes = transition.attributes;
  const int result = rdma_init_qp_attr(id_.get(), &attributes, &transition.mask);
  if (auto known = check(result, "tell the QP attributes for"); !known) return fail(known);
  const ibv_device_attr& limits = device_->attributes();
  attributes.qp_state = state;
  attributes.max_dest_rd_atomic =
      std::min<int>(attributes.max_dest_rd_atomic, limits.max_qp_rd_atom);
  attributes.max_rd_atomic = std::min<int>(attributes.max_rd_atomic, limits.max_qp_init_rd_atom);
  // Before the handshake the kernel grants no access, and expects a second move to INIT later.
  attributes.qp_access_flags =
      verbs::transition_to(IBV_QPS_INIT, traits_.type, {.access = device_->remote_access()})
          .attributes.qp_access_flags;
  return transition;
}

Address RdmacmBackend::local_address() const {
  return id_ ? address_of(rdma_get_local_addr(id_.get())) : Address{};
}

Address RdmacmBackend::remote_address() const { return remote_; }

}  // namespace weft::cm
