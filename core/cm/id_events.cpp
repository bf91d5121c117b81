// How an id's QP follows the events of its connection.

#include <algorithm>

#include "core/cm/connection.hpp"
#include "core/cm/id_state.hpp"

namespace weft::cm {

Result<verbs::Transition> IdState::qp_attributes(ibv_qp_state state) const {
  if (state != IBV_QPS_INIT && state != IBV_QPS_RTR && state != IBV_QPS_RTS) {
    return fail(Status::invalid_argument, "an id knows the attributes of INIT, RTR and RTS only");
  }
  if (auto known = require_device("tell QP attributes"); !known) return fail(known);
  if (state != IBV_QPS_INIT && !is_datagram() && !knows_peer_qp_) {
    return fail(Status::invalid_state,
                "the attributes of RTR and RTS come with connect_request or connect_response");
  }
  auto transition = backend_->transition(state);
  if (transition && qkey_) transition->attributes.qkey = raw(*qkey_);
  return transition;
}

Result<> IdState::move_qp(std::initializer_list<ibv_qp_state> states,
                          std::uint8_t initiator_depth) {
  if (queues_.qp() == nullptr) return fail(Status::invalid_state, "the id's QP has been destroyed");
  for (const ibv_qp_state state : states) {
    auto transition = qp_attributes(state);
    if (!transition) return fail(transition);
    std::uint8_t& reads = transition->attributes.max_rd_atomic;
    reads = std::min(reads, initiator_depth);
    if (auto moved = queues_.qp()->apply(*transition); !moved) return moved;
  }
  return {};
}

void IdState::flush_qp() {
  // This fails only in RESET or when the device has gone, and then nothing is left to flush.
  if (queues_.qp() != nullptr && !is_datagram()) std::ignore = queues_.qp()->move_to(IBV_QPS_ERR);
}

Result<> IdState::create_qp(const QpOptions& options) {
  auto done = require_device("create a QP");
  if (done && !is_datagram()) {
    done = require("create a QP", {Phase::resolved, Phase::requested, Phase::idle, Phase::bound});
  }
  if (done) done = queues_.create_qp(backend_->device(), options);
  if (!done) return done;
  done =
      is_datagram() ? move_qp({IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) : move_qp({IBV_QPS_INIT});
  if (done) done = attach_groups();
  if (!done) destroy_qp();
  return done;
}

void IdState::destroy_qp() {
  for (auto& group : groups_) detach(group.second);
  queues_.destroy_qp();
}

void IdState::on_response(Event& event) {
  knows_peer_qp_ = true;
  phase_ = Phase::responded;
  if (self_managed_) return;
  auto done = move_qp({IBV_QPS_RTR, IBV_QPS_RTS});
  if (done) done = establish();
  event.kind = done ? EventKind::established : EventKind::connect_error;
  if (done) return;
  event.error = done.error();
  std::ignore = backend_->reject({});  // It only spares the peer its time-out.
  on_failure(event);
}

void IdState::on_failure(Event& event) {
  const std::string peer = to_string(backend_->remote_address());
  if (event.kind == EventKind::rejected) {
    event.error = describe_rejection(event.reason, peer);
  } else if (event.kind == EventKind::unreachable) {
    event.error = {
        Status::timed_out,
        fmt::format("{} does not answer; check that it is running and that the address is "
                    "its present one",
                    peer)};
  } else if (event.kind == EventKind::crossed) {
    event.error = {Status::in_use,
                   fmt::format("the request of {} crossed this one; accept that instead", peer)};
  } else if (event.kind == EventKind::device_removed) {
    event.error = {Status::device_error, "the id's device is gone or has failed; destroy the id"};
  }
  // A listener outlives the failure of one request.
  if (phase_ == Phase::listening && event.kind == EventKind::connect_error) return;
  phase_ = Phase::failed;
  flush_qp();
}

bool IdState::absorb(Event& event) {
  switch (event.kind) {
    case EventKind::address_resolved:
      phase_ = Phase::resolved;
      return true;
    case EventKind::connect_response:
      on_response(event);
      return true;
    case EventKind::established:
      if (phase_ == Phase::disconnected) return false;
      phase_ = Phase::established;
      if (auto taken = is_datagram() ? take_qkey(event.qkey) : Result<>(); !taken) {
        event.kind = EventKind::connect_error;
        event.error = taken.error();
        on_failure(event);
      }
      return true;
    case EventKind::disconnected:
      phase_ = Phase::disconnected;
      return true;
    case EventKind::multicast_joined:
    case EventKind::multicast_error:
      return on_multicast(event);
    case EventKind::connect_request:
    case EventKind::timewait_exit:
      return true;
    default:
      on_failure(event);
      return true;
  }
}

}  // namespace weft::cm
