// FI_EP_RDM with FI_COLLECTIVE. Broadcasts run on the core's Broadcaster, which has an address of
// its own. So joining has two steps: the members gather those addresses over this endpoint, under
// a tag that the application cannot use, and then form the core's group.
#pragma once

#include <deque>
#include <list>
#include <map>

#include "plugin/ofi/address_set.hpp"
#include "plugin/ofi/reliable_endpoint.hpp"
#include "weft/broadcast.hpp"

namespace weft::ofi {

class CollectiveEndpoint final : public ReliableEndpoint {
 public:
  using ReliableEndpoint::ReliableEndpoint;
  ~CollectiveEndpoint() override;

  Status send(const Send& send) override;
  Status receive(const Receive& receive) override;
  ssize_t broadcast(void* buffer, std::size_t count, void* descriptor, fi_addr_t group_address,
                    fi_addr_t root, fi_datatype type, std::uint64_t flags, void* context);

  std::vector<int> wait_descriptors() const override;
  weft::Endpoint* direct_core() override { return nullptr; }

 private:
  class Membership;

  struct Group {
    std::vector<fi_addr_t> members;
    std::vector<PeerId> peers = {};
    std::uint64_t key = 0;
    Membership* membership = nullptr;  // Null once the application has closed it.
    std::optional<AddressExchange> exchange = {};
    std::optional<BroadcastGroup> core = {};
    bool announced = false;
    std::deque<bool> reports = {};  // For each unfinished broadcast: whether to report success.
  };

  Result<Address> open() override;
  void collect(Queues queues) override;
  void prepare_wait() override;
  int join_group(const void* address, std::uint64_t flags, fid_mc** handle, void* context) override;
  bool has_background_events() const override { return true; }

  Result<> start_exchange(Group& group);
  void form(Group& group);
  void advance(Group& group);
  void announce(Group& group, const Result<>& outcome);

  std::optional<Broadcaster> broadcaster_;
  std::list<Group> groups_;
  std::map<std::uint64_t, std::uint64_t> joins_;  // How often each list of members has joined.
};

}  // namespace weft::ofi
