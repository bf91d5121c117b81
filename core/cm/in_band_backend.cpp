#include "core/cm/in_band_backend.hpp"

#include <cstring>

namespace weft::cm {
namespace {

constexpr std::uint32_t first_ephemeral_port = 32768;

/// InfiniBand's RDMA IP CM service header.
struct IpHeader {
  std::uint8_t version;
  std::uint8_t ip_version;  ///< In the upper four bits.
  std::uint16_t source_port;
  verbs::Gid source;
  verbs::Gid destination;
};
static_assert(sizeof(IpHeader) == ip_header_size);

std::vector<std::byte> with_ip_header(const Address& source, const Address& destination,
                                      std::span<const std::byte> data) {
  IpHeader header{0, 6 << 4, htobe16(source.port), source.host, destination.host};
  if (verbs::ipv4_address(source.host)) {
    header.ip_version = 4 << 4;
    for (verbs::Gid* host : {&header.source, &header.destination})
      host->bytes[10] = host->bytes[11] = 0;
  }
  std::vector<std::byte> whole(sizeof header + data.size());
  std::memcpy(whole.data(), &header, sizeof header);
  std::ranges::copy(data, whole.begin() + sizeof header);
  return whole;
}

}  // namespace

void InBandHost::deliver_events() const {
  while (auto event = carrier->engine().pop_event()) {
    auto* backend = static_cast<InBandBackend*>(event->id->context);
    backend->handle(std::move(*event));
  }
}

InBandBackend::~InBandBackend() {
  if (owns_port_) host_.bound_ports.erase({traits_.space, local_port_});
  if (connection_ != nullptr) engine().release(*connection_, Clock::now());
}

QKey InBandBackend::qkey() const {
  if (traits_.type != QpType::ud) return {};
  return connection_ != nullptr ? connection_->parameters().qkey
                                : traits_.qkey.value_or(default_qkey);
}

Service InBandBackend::service(std::uint16_t port) const {
  return {.id = std::uint64_t{verbs::raw(traits_.space)} << 16 | port,
          .type = traits_.type,
          .exclusive = traits_.exclusive,
          .qkey = qkey()};
}

Result<> InBandBackend::adopt(Result<Connection*> connection) {
  if (!connection) return fail(connection);
  connection_ = *connection;
  connection_->context = this;
  return {};
}

Result<> InBandBackend::bind(const Address& local) {
  if (!local.is_any_host() && local.host != port().gid) {
    return fail(Status::not_found, "cannot bind to {}: this in-band channel is on {}, with GID {}",
                to_string(local), port().name(), to_string(port().gid));
  }
  const std::uint32_t last = local.port != 0 ? local.port : UINT16_MAX;
  for (std::uint32_t number = local.port != 0 ? last : first_ephemeral_port; number <= last;
       ++number) {
    owns_port_ = host_.bound_ports.emplace(traits_.space, number).second;
    if (!owns_port_) continue;
    local_port_ = static_cast<std::uint16_t>(number);
    return {};
  }
  return fail(Status::in_use, "{} of the {} space is in use on this channel",
              local.port != 0 ? fmt::format("port {}", local.port) : "every port",
              to_string(traits_.space));
}

Result<> InBandBackend::listen(std::uint32_t backlog) {
  return adopt(engine().listen(service(local_port_), backlog));
}

Result<> InBandBackend::resolve(const Address& remote) {
  if (!remote.is_in_band() && !remote.is_multicast()) {
    return fail(Status::invalid_argument,
                "the in-band engine cannot find {}: pass it the listener's local_address(), or use "
                "the librdmacm engine for IP addresses",
                to_string(remote));
  }
  remote_ = remote;
  const Result<Remote> reached = remote.is_multicast() ? Remote{} : host_.carrier->reach(remote);
  if (reached) {
    host_.sink.post(key, {.kind = EventKind::address_resolved, .qkey = qkey()});
  } else {
    host_.sink.post(key, {.kind = EventKind::address_error, .error = reached.error()});
  }
  return {};
}

Result<> InBandBackend::connect(const ConnectOptions& options) {
  const Result<Remote> reached = host_.carrier->reach(remote_);
  if (!reached) return fail(reached);
  const auto data = with_ip_header(local_address(), remote_, options.private_data);
  ConnectOptions whole = options;
  whole.private_data = data;
  return adopt(engine().connect(*reached, service(remote_.port), whole, Clock::now()));
}

Result<> InBandBackend::accept(const ConnectOptions& options) {
  return engine().accept(*connection_, options, Clock::now());
}

Result<> InBandBackend::reject(std::span<const std::byte> private_data) {
  return engine().reject(*connection_, private_data, Clock::now());
}

Result<> InBandBackend::join(const Address& group, JoinMode mode) {
  if (!joiner_) {
    const auto kernel = host_.rdmacm();
    if (!kernel) return fail(kernel);
    auto joiner = std::make_unique<RdmacmBackend>(**kernel, IdTraits{PortSpace::udp, QpType::ud});
    joiner->key = key;
    if (auto bound = joiner->bind_to(port()); !bound) return bound;
    joiner_ = std::move(joiner);
  }
  return joiner_->join(group, mode);
}

Result<verbs::Transition> InBandBackend::transition(ibv_qp_state state) const {
  auto parameters =
      connection_ != nullptr ? connection_->parameters() : engine().local_parameters();
  parameters.qkey = qkey();
  return verbs::transition_to(state, traits_.type, parameters);
}

Address InBandBackend::local_address() const {
  Address address = host_.carrier->address();
  address.port = local_port_;
  return address;
}

void InBandBackend::handle(InBandEvent event) {
  if (event.kind == EventKind::connect_request) return on_request(std::move(event));
  Event outcome{
      .kind = event.kind, .reason = event.reason, .private_data = std::move(event.private_data)};
  if (traits_.type == QpType::ud) {
    outcome.qkey = qkey();
    outcome.qp_number = connection_->parameters().remote_qp;
    outcome.path = connection_->parameters().path;
  }
  host_.sink.post(key, std::move(outcome));
}

void InBandBackend::on_request(InBandEvent event) {
  IpHeader header;
  std::memcpy(&header, event.private_data.data(), sizeof header);
  auto request = std::make_unique<InBandBackend>(host_, traits_);
  std::ignore = request->adopt(event.id);  // It only passes on an error that it is given.
  request->local_port_ = local_port_;
  request->remote_ = host_.carrier->address_of(event.id->peer());
  request->remote_.port = be16toh(header.source_port);
  host_.sink.admit(
      key, std::move(request),
      {.kind = EventKind::connect_request,
       .private_data = {event.private_data.begin() + sizeof header, event.private_data.end()},
       .qkey = qkey()});
}

}  // namespace weft::cm
