// The calls that move an id from one state to the next.

#include "core/cm/id_state.hpp"

#include <algorithm>

#include "core/cm/in_band_backend.hpp"

namespace weft::cm {

std::string_view to_string(PortSpace space) noexcept {
  switch (space) {
    case PortSpace::ipoib:
      return "IPOIB";
    case PortSpace::tcp:
      return "TCP";
    case PortSpace::udp:
      return "UDP";
    case PortSpace::ib:
      return "IB";
  }
  return "unknown";
}

Result<IdTraits> check_id_options(const IdOptions& options, Engine engine) {
  const bool for_datagrams = options.space == PortSpace::udp || options.space == PortSpace::ipoib;
  const QpType usual = for_datagrams ? QpType::ud : QpType::rc;
  const QpType type = options.type.value_or(usual);
  if (to_string(options.space) == "unknown" || type > QpType::xrc_receive) {
    return fail(Status::invalid_argument, "there is no port space {:#x} with QP type {}",
                verbs::raw(options.space), raw(type));
  }
  if (type != usual && options.space != PortSpace::ib) {
    return fail(Status::invalid_argument,
                "the {} port space carries only {}, not {}; the IB space carries every QP type",
                to_string(options.space), to_string(usual), to_string(type));
  }
  if (options.qkey && type != QpType::ud) {
    return fail(Status::invalid_argument, "only UD has a qkey, not {}", to_string(type));
  }
  if (options.qkey && options.space == PortSpace::ipoib) {
    return fail(Status::invalid_argument, "in the IPOIB space the group decides the qkey");
  }
  if (engine == Engine::rdmacm && options.qkey.value_or(default_qkey) != default_qkey) {
    return fail(Status::unsupported,
                "librdmacm offers only qkey {:#010x}; use the in-band engine for another",
                raw(default_qkey));
  }
  if (options.exclusive && (type != QpType::rc || engine != Engine::in_band)) {
    return fail(Status::unsupported, "only an RC id on the in-band engine can be exclusive");
  }
  return IdTraits{options.space, type, options.qkey, options.exclusive};
}

IdState::IdState(const IdTraits& traits, std::unique_ptr<Backend> backend, Phase phase)
    : traits_(traits),
      phase_(phase),
      knows_peer_qp_(phase == Phase::requested),
      backend_(std::move(backend)),
      queues_(traits.type) {}

IdState::~IdState() {
  destroy_qp();
  if (phase_ == Phase::requested) std::ignore = backend_->reject({});
}

Result<> IdState::require(std::string_view call, std::initializer_list<Phase> phases) const {
  constexpr std::string_view names[] = {"new",
                                        "bound",
                                        "listening",
                                        "resolving an address",
                                        "resolved",
                                        "connecting",
                                        "an unanswered request",
                                        "waiting for establish",
                                        "accepted",
                                        "established",
                                        "disconnected",
                                        "rejected or failed"};
  static_assert(std::size(names) == verbs::raw(Phase::failed) + 1);
  if (std::ranges::count(phases, phase_) != 0) return {};
  return fail(Status::invalid_state, "cannot {}: the id is {}, and must be {}", call,
              names[verbs::raw(phase_)], names[verbs::raw(*phases.begin())]);
}

Result<> IdState::require_device(std::string_view call) const {
  if (backend_->device() && phase_ != Phase::resolving) return {};
  return fail(Status::invalid_state,
              "cannot {}: the id has no device yet; bind it to the address of an RDMA port, or "
              "wait for address_resolved",
              call);
}

Result<> IdState::refuse_ipoib(std::string_view call) const {
  if (traits_.space != PortSpace::ipoib) return {};
  return fail(Status::unsupported, "cannot {} in the IPOIB space: it only joins and leaves groups",
              call);
}

Result<> IdState::advance(Result<> outcome, Phase phase) {
  if (outcome) phase_ = phase;
  return outcome;
}

Result<> IdState::bind(const Address& local) {
  if (auto allowed = require("bind", {Phase::idle}); !allowed) return allowed;
  return advance(backend_->bind(local), Phase::bound);
}

Result<> IdState::listen(std::uint32_t backlog) {
  if (traits_.type == QpType::xrc_send) {
    return fail(Status::invalid_argument, "an XRC send id cannot listen; use XRC receive");
  }
  if (backlog == 0) return fail(Status::invalid_argument, "the backlog must be at least 1");
  auto done = refuse_ipoib("listen");
  if (done && phase_ == Phase::idle) done = bind({verbs::gid_of_ipv4(0)});
  if (done) done = require("listen", {Phase::bound});
  return done ? advance(backend_->listen(backlog), Phase::listening) : done;
}

Result<> IdState::resolve(const Address& remote) {
  auto allowed = require("resolve", {Phase::idle, Phase::bound});
  if (allowed && !remote.is_multicast()) allowed = refuse_ipoib("resolve a host");
  return allowed ? advance(backend_->resolve(remote), Phase::resolving) : allowed;
}

/// Checks an offer, and fills in the id's own QP.
Result<> IdState::complete(ConnectOptions& options, std::string_view call) {
  if (options.retry_count > 7 || options.rnr_retry > 7) {
    return fail(Status::invalid_argument, "retry_count and rnr_retry must be from 0 to 7");
  }
  const verbs::QueuePair* own = queues_.qp();
  if (own != nullptr && options.qp_number.value_or(own->number()) != own->number()) {
    return fail(Status::invalid_argument, "cannot {} with another QP: the id has its own", call);
  }
  // A lookup names no QP of this side.
  if (own == nullptr && !options.qp_number && !(is_datagram() && phase_ == Phase::resolved)) {
    return fail(Status::invalid_state,
                "cannot {}: the id has no QP; call create_qp, or pass the number of your own",
                call);
  }
  if (raw(options.qp_number.value_or(QpNumber{})) >> 24 != 0) {
    return fail(Status::invalid_argument, "a QP number has 24 bits");
  }
  self_managed_ = own == nullptr;
  if (own != nullptr) {
    options.qp_number = own->number();
    options.uses_shared_receive_queue = queues_.qp_uses_srq();
  }
  return {};
}

Result<> IdState::connect(ConnectOptions options) {
  if (traits_.type == QpType::xrc_receive) {
    return fail(Status::invalid_argument, "an XRC receive id cannot connect; use XRC send");
  }
  auto done = refuse_ipoib("connect");
  if (done) done = require("connect", {Phase::resolved});
  if (done && backend_->remote_address().is_multicast()) {
    done = fail(Status::invalid_argument, "cannot connect to a multicast group; join it");
  }
  const std::size_t field =
      is_datagram() ? sizeof(LookupRequest::private_data) : sizeof(Request::private_data);
  if (done) done = check_private_data(options.private_data, field - ip_header_size, "connect");
  if (done) done = complete(options, "connect");
  return done ? advance(backend_->connect(options), Phase::connecting) : done;
}

Result<> IdState::accept(ConnectOptions options) {
  const std::size_t room =
      is_datagram() ? sizeof(LookupReply::private_data) : sizeof(Reply::private_data);
  auto done = require("accept", {Phase::requested});
  if (done) done = check_private_data(options.private_data, room, "accept");
  if (done) done = complete(options, "accept");
  if (done && !self_managed_ && !is_datagram()) {
    done = move_qp({IBV_QPS_RTR, IBV_QPS_RTS}, options.initiator_depth);
  }
  if (!done) return done;
  return advance(backend_->accept(options), is_datagram() ? Phase::established : Phase::accepted);
}

Result<> IdState::reject(std::span<const std::byte> private_data) {
  const std::size_t room =
      is_datagram() ? sizeof(LookupReply::private_data) : sizeof(Reject::private_data);
  auto done = require("reject", {Phase::requested, Phase::responded});
  if (done) done = check_private_data(private_data, room, "reject");
  return done ? advance(backend_->reject(private_data), Phase::failed) : done;
}

Result<> IdState::establish() {
  if (auto allowed = require("establish", {Phase::responded}); !allowed) return allowed;
  return advance(backend_->establish(), Phase::established);
}

Result<> IdState::notify_data() {
  auto allowed = require("report data", {Phase::accepted, Phase::established, Phase::disconnected});
  if (phase_ == Phase::accepted) backend_->notify_data();
  return allowed;
}

Result<> IdState::disconnect() {
  if (is_datagram()) {
    return fail(Status::invalid_state, "cannot disconnect a UD id: it has no connection");
  }
  auto allowed = require("disconnect", {Phase::established, Phase::accepted, Phase::disconnected});
  if (!allowed) return allowed;
  flush_qp();
  if (phase_ == Phase::disconnected) return {};
  // The kernel sends no DREQ for a connection that it does not yet take for established.
  if (phase_ == Phase::accepted) backend_->notify_data();
  return advance(backend_->disconnect(), Phase::disconnected);
}

}  // namespace weft::cm
