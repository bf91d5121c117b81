#pragma once

#include <memory>

#include "core/verbs/objects.hpp"
#include "core/verbs/queue_pair.hpp"
#include "weft/cm.hpp"

namespace weft::cm {

/// The QP and SRQ of an id. Each holds a share of everything it rests on, so they may be destroyed
/// in either order; objects that the caller passed in are shares that free nothing.
class IdQueues {
 public:
  using DevicePointer = std::shared_ptr<verbs::Device>;

  explicit IdQueues(QpType type) : type_(type) {}

  Result<> create_qp(const DevicePointer& device, const QpOptions& options);
  void destroy_qp() { qp_.reset(); }
  Result<> create_srq(const DevicePointer& device, const SrqOptions& options);
  void destroy_srq() { srq_.reset(); }

  struct Srq;
  const std::shared_ptr<Srq>& srq_share() const { return srq_; }
  Result<> adopt_srq(const DevicePointer& device, const std::shared_ptr<Srq>& srq);

  verbs::QueuePair* qp() const { return qp_ ? &qp_->queue_pair : nullptr; }
  bool qp_uses_srq() const { return qp_ && qp_->srq; }
  const verbs::SharedReceiveQueue* srq() const { return srq_ ? &srq_->queue : nullptr; }
  ibv_cq* send_completions() const { return qp_ ? qp_->send_completions.get() : nullptr; }
  ibv_cq* receive_completions() const;
  /// Null if neither queue exists.
  ibv_pd* protection_domain() const;

  struct Srq {
    DevicePointer device;
    ibv_pd* protection_domain = nullptr;
    std::shared_ptr<ibv_xrcd> xrc_domain;
    std::shared_ptr<ibv_cq> completions;
    verbs::SharedReceiveQueue queue;
  };

 private:
  struct Qp {
    ibv_pd* protection_domain = nullptr;
    std::shared_ptr<ibv_xrcd> xrc_domain;
    std::shared_ptr<ibv_cq> send_completions;
    std::shared_ptr<ibv_cq> receive_completions;
    std::shared_ptr<Srq> srq;
    verbs::QueuePair queue_pair;
  };

  Result<> check_room_for_srq() const;
  ibv_pd* choose_protection_domain(const verbs::Device& device, ibv_pd* given) const;
  Result<std::shared_ptr<ibv_xrcd>> choose_xrc_domain(const DevicePointer& device,
                                                      ibv_xrcd* given) const;
  Result<> supply_completion_queues(Qp& qp, const verbs::Device& device,
                                    const QpOptions& options) const;

  QpType type_;
  std::shared_ptr<Srq> srq_;
  std::unique_ptr<Qp> qp_;
};

}  // namespace weft::cm
