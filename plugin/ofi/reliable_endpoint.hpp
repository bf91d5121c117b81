#pragma once

#include "plugin/ofi/endpoint.hpp"
#include "weft/monitor.hpp"

namespace weft::ofi {

/// FI_EP_RDM.
class ReliableEndpoint : public Endpoint {
 public:
  ReliableEndpoint(Domain& domain, const fi_info& info, void* context)
      : Endpoint(domain, info, context) {}

  /// Only once enabled.
  weft::Endpoint& core() { return *core_; }

  Status send(const Send& send) override { return core_->send(send); }
  Status receive(const Receive& receive) override { return core_->receive(receive); }
  Status read(const Access& access) override { return core_->read(access); }
  Status write(const Access& access) override { return core_->write(access); }
  Status update(const Atomic& update) override { return core_->atomic(update); }

  std::vector<int> wait_descriptors() const override { return {core_->wait_descriptor()}; }
  weft::Endpoint* direct_core() override { return &*core_; }

 protected:
  Result<Address> open() override;
  void choose_calls() override;
  void collect(Queues queues) override;
  void prepare_wait() override { core_->prepare_wait(Queues{}); }
  Status cancel_receive(void* context) override { return core_->cancel(context); }
  std::string failure(PeerId peer) const override { return core_->failure(peer); }
  void apply_options() override { core_->set_multi_receive_minimum(multi_receive_minimum()); }

  /// Takes a batch from the core. It lasts until the next call.
  std::span<const Completion> poll_core(Queues queues) {
    return {batch_.data(), core_->poll(batch_, queues)};
  }
  void close_core() {
    monitor_.reset();
    core_.reset();
  }

 private:
  std::optional<weft::Endpoint> core_;
  std::optional<Monitor> monitor_;
  std::array<Completion, 32> batch_;
};

}  // namespace weft::ofi
