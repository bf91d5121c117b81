// One attempt at a request on an RC, UC or XRC QP: first the responder's part, then what the
// requester makes of its answer.
#include <algorithm>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

enum class Answer { acknowledged, silence, not_ready, invalid, access_denied, responder_error };

struct Response {
  Answer answer = Answer::acknowledged;
  const char* why = nullptr;
};

constexpr std::uint8_t unlimited_rnr_retries = 7;

Nanoseconds rnr_wait(std::uint8_t code) {
  // 10, 20, 30, 40, 60, 80, 120 microseconds and so on; code 0 stands for the longest.
  const int step = code == 0 ? 32 : code;
  if (step == 1) return 10 * microsecond;
  return (step % 2 == 0 ? 20 : 30) * microsecond << (step / 2 - 1);
}

Response response_to(Transfer result) {
  if (result == Transfer::target_gone) return {Answer::silence, "the peer has died"};
  if (result == Transfer::unmapped) return {Answer::responder_error, "the memory is unmapped"};
  return {};
}

Response response_to(Delivery result) {
  switch (result) {
    case Delivery::done:
      return {};
    case Delivery::no_receive:
      return {Answer::not_ready, "no receive is posted"};
    case Delivery::too_long:
      return {Answer::invalid, "the message is longer than the posted receive"};
    case Delivery::bad_buffer:
      return {Answer::responder_error, "the posted receive has a bad key or address"};
    default:
      return {Answer::silence, "the peer has died, or its CQ is broken"};
  }
}

class Attempt {
 public:
  Attempt(QueuePair& requester, const ibv_send_wr& request, const Segments& local)
      : requester_(requester), own_(*requester.record), request_(request), local_(local) {}

  Response run() {
    if (const char* why = find_responder()) return {Answer::silence, why};
    const bool xrc = own_.kind == QueueKind::xrc_send;
    const std::uint32_t number = xrc ? request_.qp_type.xrc.remote_srqn : own_.peer_number;
    queue_ = xrc ? find_queue(responder_->device, number) : responder_;
    if (queue_ == nullptr) return missing_queue();
    owner_ = &fabric().processes[queue_->owner];
    const ProcessLock lock(*owner_);
    if (queue_->number != number || !owner_->alive()) return missing_queue();
    if (xrc &&
        (queue_->kind != QueueKind::xrc_srq || queue_->xrc_domain != responder_->xrc_domain)) {
      return missing_queue();
    }
    if (const char* why = check_connection()) return {Answer::silence, why};
    const Response response = respond();
    if (response.answer == Answer::acknowledged) {
      responder_->expected_psn = requester_.next_psn = (requester_.next_psn + packets()) & psn_mask;
    }
    return response;
  }

  QueueRecord& responder() const { return *responder_; }

 private:
  const char* find_responder() {
    const Path& path = requester_.path;
    if (path.destination == no_port) return "no port has the destination's address";
    const Port& port = fabric().ports[path.destination];
    if (const char* why = obstacle(path, port)) return why;
    responder_ = find_queue(port.device, own_.peer_number);
    return responder_ == nullptr ? "the destination QP does not exist" : nullptr;
  }

  Response missing_queue() const {
    if (own_.kind != QueueKind::xrc_send) return {Answer::silence, "the peer's QP is gone"};
    if (const char* why = check_connection()) return {Answer::silence, why};
    return {Answer::invalid, "the peer's XRC domain has no such SRQ"};
  }

  const char* check_connection() const {
    const QueueRecord& peer = *responder_;
    const QueueKind expected = own_.kind == QueueKind::xrc_send ? QueueKind::xrc_recv : own_.kind;
    if (peer.kind != expected) return "the destination QP is of another type";
    if (!peer.can_receive()) return "the destination QP is not in RTR or RTS";
    if (peer.port != requester_.path.destination || peer.peer_port != own_.port ||
        peer.peer_number != requester_.qp_num) {
      return "the destination QP is connected to another";
    }
    if (fabric().ports[own_.port].lid() != requester_.path.source_lid) {
      return "the local port's LID is no longer the one that the peer expects";
    }
    if (peer.roce_v2 != own_.roce_v2) return "the two ends use different RoCE versions";
    if (!pkeys_match(own_.pkey, peer.pkey)) return "the pkeys do not match";
    if (own_.kind != QueueKind::uc && peer.expected_psn != requester_.next_psn) {
      return "the send PSN is not the one that the peer expects";
    }
    return nullptr;
  }

  std::uint32_t packets() const {
    if (local_.length() <= own_.path_mtu) return 1;
    return (local_.length() + own_.path_mtu - 1) / own_.path_mtu;
  }

  Response respond() {
    if (!responder_->established) note_first_packet();
    if (own_.path_mtu != responder_->path_mtu &&
        local_.length() > std::min(own_.path_mtu, responder_->path_mtu)) {
      return {Answer::invalid, "the two ends have different path MTUs"};
    }
    if (is_send(request_)) return consume_receive(&local_);
    if (fetches(request_) && responder_->responder_resources == 0) {
      return {Answer::invalid, "the peer's max_dest_rd_atomic is 0"};
    }
    if (is_atomic(request_)) return apply_atomic();
    if (!has_immediate(request_)) return move_data();
    if (!has_receive(*queue_->receives)) return response_to(Delivery::no_receive);
    const Response written = move_data();
    return written.answer == Answer::acknowledged ? consume_receive(nullptr) : written;
  }

  void note_first_packet() {
    responder_->established = true;
    if (responder_->state != IBV_QPS_RTR) return;
    raise_event(*owner_, {IBV_EVENT_COMM_EST, responder_->device, own_.peer_number});
  }

  Response consume_receive(const Segments* payload) {
    const bool immediate = has_immediate(request_);
    return response_to(deliver(*owner_, *queue_,
                               {.payload = payload,
                                .length = static_cast<std::uint32_t>(local_.length()),
                                .queue_pair = own_.peer_number,
                                .source_queue_pair = requester_.qp_num,
                                .immediate = immediate ? request_.imm_data : 0,
                                .source_lid = fabric().ports[own_.port].lid(),
                                .service_level = requester_.path.attributes.sl,
                                .flags = static_cast<std::uint8_t>(immediate ? IBV_WC_WITH_IMM : 0),
                                .solicited = (request_.send_flags & IBV_SEND_SOLICITED) != 0}));
  }

  const char* resolve_remote(std::uint64_t address, std::uint32_t key, std::uint32_t access,
                             Segments& remote) const {
    if ((responder_->access & access) == 0) return "the peer's QP does not allow the operation";
    return resolve_entry(*owner_, queue_->protection_domain,
                         {address, static_cast<std::uint32_t>(local_.length()), key}, access,
                         remote);
  }

  Response move_data() {
    const bool write = is_write(request_);
    Segments remote;
    if (const char* why =
            resolve_remote(request_.wr.rdma.remote_addr, request_.wr.rdma.rkey,
                           write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ, remote)) {
      return {Answer::access_denied, why};
    }
    return response_to(
        transfer(*owner_, write ? Direction::write : Direction::read, local_, remote));
  }

  /// Atomic among requests to one process, by its lock. As on hardware, not with its CPU.
  Response apply_atomic() {
    const auto& operands = request_.wr.atomic;
    if (operands.remote_addr % 8 != 0) return {Answer::invalid, "the atomic is not aligned"};
    Segments remote;
    if (const char* why =
            resolve_remote(operands.remote_addr, operands.rkey, IBV_ACCESS_REMOTE_ATOMIC, remote)) {
      return {Answer::access_denied, why};
    }
    std::uint64_t value = 0;
    Segments word;
    word.add(&value, sizeof value);
    Transfer result = transfer(*owner_, Direction::read, word, remote);
    if (result != Transfer::done) return response_to(result);
    const std::uint64_t original = value;
    if (request_.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      value += operands.compare_add;
    } else if (value == operands.compare_add) {
      value = operands.swap;
    }
    if (value != original) result = transfer(*owner_, Direction::write, word, remote);
    local_.scatter(reinterpret_cast<const std::byte*>(&original), 0, sizeof original);
    return response_to(result);
  }

  QueuePair& requester_;
  const QueueRecord& own_;
  const ibv_send_wr& request_;
  const Segments& local_;
  QueueRecord* responder_ = nullptr;
  QueueRecord* queue_ =
      nullptr;  ///< Has the receives and the memory: an XRC SRQ, or the responder.
  Process* owner_ = nullptr;
};

Outcome after_silence(QueuePair& queue_pair) {
  const ibv_qp_attr& attributes = queue_pair.attributes;
  if (attributes.timeout == 0) return {.retry_after = forever};
  if (queue_pair.timeouts++ > attributes.retry_cnt) return {IBV_WC_RETRY_EXC_ERR};
  return {.retry_after = Nanoseconds{4096} << attributes.timeout};
}

Outcome after_rnr_nak(Driver& driver, QueuePair& queue_pair, std::uint8_t timer) {
  const std::uint32_t naks = ++queue_pair.rnr_naks;
  queue_pair.timeouts = 0;
  const std::uint8_t retries = queue_pair.attributes.rnr_retry;
  if (retries != unlimited_rnr_retries && naks > retries) return {IBV_WC_RNR_RETRY_EXC_ERR};
  ++driver.counters().rnr_retries;
  // Endless retries slow down, or they would take the core that the receiver needs.
  const Nanoseconds patience = std::min(naks / 8 * 50 * microsecond, 4 * millisecond);
  return {.retry_after = std::max(rnr_wait(timer), patience)};
}

Outcome after_nak(const QueuePair& queue_pair, QueueRecord& responder, Answer answer) {
  const auto fail = [&](ibv_event_type event, ibv_wc_status status) {
    fail_queue_pair(responder, queue_pair.record->peer_number, event);
    return Outcome{status};
  };
  if (answer == Answer::invalid) return fail(IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
  if (answer == Answer::access_denied) return fail(IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
  return fail(IBV_EVENT_QP_FATAL, IBV_WC_REM_OP_ERR);
}

}  // namespace

Outcome execute_connected(Driver& driver, QueuePair& queue_pair, const ibv_send_wr& request,
                          const Segments& local) {
  Attempt attempt(queue_pair, request, local);
  const Response response = attempt.run();
  if (response.answer == Answer::acknowledged) return {};
  if (queue_pair.qp_type == IBV_QPT_UC) {
    explain("a request on UC QP %#x is lost: %s", queue_pair.qp_num, response.why);
    ++(response.answer == Answer::not_ready ? driver.counters().no_receive
                                            : driver.counters().undeliverable);
    const bool failed_receive = is_send(request) && response.answer >= Answer::invalid;
    if (failed_receive) fail_queue_pair(attempt.responder(), queue_pair.record->peer_number);
    return {};
  }
  Outcome outcome;
  if (response.answer == Answer::silence) {
    outcome = after_silence(queue_pair);
  } else if (response.answer == Answer::not_ready) {
    outcome = after_rnr_nak(driver, queue_pair, attempt.responder().rnr_timer);
    if (outcome.retry_after != 0) return outcome;
  } else {
    outcome = after_nak(queue_pair, attempt.responder(), response.answer);
  }
  explain("a request on QP %#x %s: %s", queue_pair.qp_num,
          outcome.retry_after != 0 ? "gets no answer" : "fails", response.why);
  return outcome;
}

}  // namespace weft::soft
