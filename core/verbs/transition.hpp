#pragma once

#include <infiniband/verbs.h>

#include "weft/qp_transition.hpp"
#include "weft/verbs_types.hpp"

namespace weft::verbs {

/// All that a queue pair needs on its way from RESET to RTS. UD uses the first four fields.
struct QpParameters {
  std::uint8_t port = 1;
  std::uint16_t pkey_index = 0;
  QKey qkey = {};
  Psn send_psn = {};

  Psn receive_psn = {};
  QpNumber remote_qp = {};
  ibv_ah_attr path = {};
  ibv_mtu mtu = IBV_MTU_1024;
  unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  std::uint8_t responder_resources = 1;  ///< Reads and atomics that the peer may have in flight.
  std::uint8_t initiator_depth = 1;      ///< Reads and atomics that this side may have in flight.
  std::uint8_t ack_timeout = 18;         ///< 4.096 µs × 2^this: about a second.
  std::uint8_t retry_count = 6;          ///< Soft-RoCE takes 7 to mean for ever.
  std::uint8_t rnr_retry = 7;            ///< For ever: a receiver without buffers is only slow.
  std::uint8_t min_rnr_timer = 8;        ///< 0.16 ms.
};

constexpr ibv_qp_type to_ibv_type(QpType type) {
  constexpr ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_XRC_SEND,
                                   IBV_QPT_XRC_RECV};
  return types[raw(type)];
}

/// The move of a `type` queue pair to `state`, with exactly the attributes that devices require.
Transition transition_to(ibv_qp_state state, QpType type, const QpParameters& parameters);

}  // namespace weft::verbs
