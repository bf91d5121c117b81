#pragma once

#include <deque>

#include "plugin/ofi/endpoint.hpp"
#include "weft/datagram.hpp"

namespace weft::ofi {

/// FI_EP_DGRAM, with multicast.
class DatagramEndpoint final : public Endpoint {
 public:
  DatagramEndpoint(Domain& domain, const fi_info& info, void* context)
      : Endpoint(domain, info, context) {}

  Status send(const Send& send) override;
  Status receive(const Receive& receive) override;
  std::vector<int> wait_descriptors() const override { return {core_->wait_descriptor()}; }

 private:
  class Membership;

  struct PostedReceive {
    std::array<iovec, max_segments> segments{};
    void* context = nullptr;
    Flags flags = Flags::none;
  };

  Result<Address> open() override;
  void collect(Queues queues) override;
  void prepare_wait() override;
  Status cancel_receive(void* context) override;
  int join_group(const void* address, std::uint64_t flags, fid_mc** group, void* context) override;

  Status send_to(PeerId peer, const OutgoingDatagram& datagram);
  void fill_receive(const Datagram& datagram);
  void finish(const Completion& completion, Flags flags);

  std::optional<weft::DatagramEndpoint> core_;
  std::deque<PostedReceive> posted_;
  std::array<Datagram, 16> arrivals_;
  unsigned fruitless_polls_ = 0;
};

}  // namespace weft::ofi
