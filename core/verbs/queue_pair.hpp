#pragma once

#include <infiniband/verbs.h>

#include "core/verbs/port.hpp"
#include "core/verbs/transition.hpp"

namespace weft::verbs {

/// XRC send uses only the sending fields, and XRC receive only `xrc_domain`.
struct QueuePairOptions {
  QpType type = QpType::rc;
  ibv_cq* send_completions = nullptr;
  ibv_cq* receive_completions = nullptr;
  ibv_srq* shared_receive_queue = nullptr;
  ibv_xrcd* xrc_domain = nullptr;
  std::uint32_t send_depth = 0;
  std::uint32_t receive_depth = 0;
  std::uint32_t send_segments = 1;
  std::uint32_t receive_segments = 1;
  std::uint32_t inline_size = 0;        ///< A wish, lowered until the device agrees.
  ibv_pd* protection_domain = nullptr;  ///< The device's if null.
};

class QueuePair {
 public:
  /// Fails with Status::no_resources when the device has no more queue pairs.
  static Result<QueuePair> create(const Device& device, const QueuePairOptions& options);
  /// Takes a share of an XRC receive QP that some process of the domain created.
  static Result<QueuePair> open(const Device& device, ibv_xrcd* domain, QpNumber number);

  ibv_qp* get() const { return queue_pair_.get(); }
  explicit operator bool() const { return queue_pair_ != nullptr; }
  QpNumber number() const { return QpNumber{queue_pair_->qp_num}; }
  QpType type() const { return type_; }
  std::uint32_t inline_limit() const { return inline_limit_; }

  Result<> apply(Transition transition);
  /// One step. RESET and ERR need no parameters.
  Result<> move_to(ibv_qp_state state, const QpParameters& parameters = {});
  /// From RESET through INIT and RTR to RTS.
  Result<> activate(const QpParameters& parameters);
  /// The same for UD.
  Result<> activate(const Port& port, QKey qkey);
  /// Brings a UD QP from any state back to RTS under its old number. Posted requests vanish
  /// without completions, so post the receives again.
  Result<> recover(const Port& port, QKey qkey);
  /// Changes the qkey of a UD QP that is in RTS.
  Result<> set_qkey(QKey qkey);
  /// Asks the device; IBV_QPS_ERR if it does not answer.
  ibv_qp_state state() const;

 private:
  Handle<ibv_qp, ibv_destroy_qp> queue_pair_;
  const Device* device_ = nullptr;
  QpType type_ = QpType::rc;
  std::uint32_t inline_limit_ = 0;
};

}  // namespace weft::verbs
