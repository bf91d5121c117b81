#include "plugin/ofi/collective_endpoint.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <limits>

#include "plugin/ofi/info.hpp"
#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {
namespace {

/// FNV-1a, which gives the same result on every host.
std::uint64_t hash_address(std::uint64_t hash, const Address& address) {
  for (const std::byte byte : address.bytes) {
    hash = (hash ^ std::to_integer<std::uint64_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

tl::unexpected<Error> join_failure(Status status, const std::string& cause) {
  return tl::unexpected(Error{status, "fi_join_collective failed: " + cause});
}

template <typename... Arguments>
ssize_t start_broadcast(fid_ep* handle, Arguments... arguments) noexcept {
  if (dynamic_cast<CollectiveEndpoint*>(&object_of<Endpoint>(handle)) == nullptr) return -FI_ENOSYS;
  return call<&CollectiveEndpoint::broadcast, ssize_t>(handle, arguments...);
}

}  // namespace

/// What fi_join_collective returns. Closing it leaves the group.
class CollectiveEndpoint::Membership : public fid_mc {
 public:
  using Handle = fid_mc;

  Membership(CollectiveEndpoint& endpoint, Group& group, void* context)
      : fid_mc{identity<Membership>(FI_CLASS_MC, context), group_address_bit | group.key},
        endpoint_(endpoint),
        group_(group) {}

  void before_close() {
    const std::lock_guard lock(endpoint_->mutex());
    group_.membership = nullptr;
    group_.core.reset();
  }

 private:
  Use<CollectiveEndpoint> endpoint_;
  Group& group_;
};

// An unfinished exchange still has receives posted into its buffers.
CollectiveEndpoint::~CollectiveEndpoint() { close_core(); }

Result<Address> CollectiveEndpoint::open() {
  auto opened = Broadcaster::open();
  if (!opened) return tl::unexpected(opened.error());
  broadcaster_ = std::move(*opened);
  return ReliableEndpoint::open();
}

Status CollectiveEndpoint::send(const Send& send) {
  return (send.tag & collective_tag_bit) != 0 ? Status::invalid_argument : core().send(send);
}

Status CollectiveEndpoint::receive(const Receive& receive) {
  Receive own = receive;
  own.tag &= ~collective_tag_bit;
  own.ignore &= ~collective_tag_bit;
  return core().receive(own);
}

std::vector<int> CollectiveEndpoint::wait_descriptors() const {
  std::vector<int> descriptors = ReliableEndpoint::wait_descriptors();
  descriptors.push_back(broadcaster_->wait_descriptor());
  return descriptors;
}

void CollectiveEndpoint::prepare_wait() {
  eventfd_t signals = 0;
  eventfd_read(broadcaster_->wait_descriptor(), &signals);
  ReliableEndpoint::prepare_wait();
}

// The queues are emptied, since an exchange's completion may lie behind any number of others.
void CollectiveEndpoint::collect(Queues) {
  for (auto batch = poll_core(Queues::both); !batch.empty(); batch = poll_core(Queues::both)) {
    for (const Completion& completion : batch) {
      const auto takes = [&](Group& group) {
        return group.exchange && group.exchange->take(completion);
      };
      if (std::ranges::none_of(groups_, takes)) deliver(completion);
    }
  }
  for (Group& group : groups_) advance(group);
  groups_.remove_if(
      [](const Group& group) { return group.membership == nullptr && !group.exchange; });
}

int CollectiveEndpoint::join_group(const void* address, std::uint64_t flags, fid_mc** handle,
                                   void* context) {
  if (flags != FI_COLLECTIVE) return -FI_EBADFLAGS;
  const fid_av_set* set = static_cast<const fi_collective_addr*>(address)->set;
  if (set == nullptr || &object_of<AddressSet>(set).vector() != &addresses()) return -FI_EINVAL;
  const std::lock_guard lock(mutex());
  Group& group = groups_.emplace_back(Group{object_of<AddressSet>(set).members()});
  if (const Result<> started = start_exchange(group); !started) return report(started.error());
  auto membership = std::make_unique<Membership>(*this, group, context);
  group.membership = membership.get();
  hand_over(std::move(membership), handle);
  advance(group);
  return 0;
}

Result<> CollectiveEndpoint::start_exchange(Group& group) {
  std::optional<std::size_t> self;
  std::uint64_t hash = 0xcbf29ce484222325;
  for (PeerId peer : group.members) {
    const Status status = addresses().translate(peer);
    const auto address = status == Status::ok ? addresses().table().lookup(peer) : std::nullopt;
    if (!address) return join_failure(Status::invalid_argument, "a member's address is unknown");
    if (*address == core().address()) self = group.peers.size();
    group.peers.push_back(peer);
    hash = hash_address(hash, *address);
  }
  if (!self) return join_failure(Status::invalid_argument, "the caller is not in the set");
  group.key = hash + joins_[hash]++;
  return AddressExchange::start({.endpoint = &core(),
                                 .members = group.peers,
                                 .self = *self,
                                 .address = broadcaster_->address(),
                                 .tag = collective_tag_bit | group.key})
      .map([&](AddressExchange&& exchange) { group.exchange = std::move(exchange); });
}

void CollectiveEndpoint::form(Group& group) {
  const Result<std::vector<Address>> members = group.exchange->result();
  group.exchange.reset();
  if (group.membership == nullptr) return;
  if (!members)
    return announce(group, join_failure(members.error().status, members.error().message));
  auto joined = broadcaster_->join(
      {.members = *members,
       .key = group.key,
       .require_multicast = process_settings().value().bcast == BcastMode::multicast});
  if (!joined) return announce(group, join_failure(joined.error().status, joined.error().message));
  group.core = std::move(*joined);
}

void CollectiveEndpoint::advance(Group& group) {
  if (group.exchange && group.exchange->done()) form(group);
  if (!group.core) return;
  for (BroadcastCompletion done; group.core->poll({&done, 1}) != 0; group.reports.pop_front()) {
    const bool failed = done.status != Status::ok;
    if (!failed && !group.reports.front()) continue;
    deliver({.context = done.context, .operation = broadcast_operation, .status = done.status},
            group.core->state() == GroupState::failed ? group.core->cause() : "");
  }
  if (group.announced) return;
  const GroupState state = group.core->state();
  if (state == GroupState::failed) {
    announce(group, join_failure(Status::unreachable, group.core->cause()));
  } else if (state != GroupState::forming) {
    announce(group, {});
  }
}

void CollectiveEndpoint::announce(Group& group, const Result<>& outcome) {
  group.announced = true;
  const fi_eq_entry entry{&group.membership->fid, group.membership->fid.context};
  if (outcome) return events()->announce(FI_JOIN_COMPLETE, entry);
  report(outcome.error());
  events()->announce_failure(entry, outcome.error());
}

// FI_SEND and FI_RECV may tell the root from the others; `root` already does.
ssize_t CollectiveEndpoint::broadcast(void* buffer, std::size_t count, void*,
                                      fi_addr_t group_address, fi_addr_t root, fi_datatype type,
                                      std::uint64_t flags, void* context) {
  if ((flags & (unsupported_flags | FI_INJECT)) != 0) return -FI_EBADFLAGS;
  const std::size_t size = datatype_size(type);
  if (size == 0) return -FI_EOPNOTSUPP;
  if (count > std::numeric_limits<ssize_t>::max() / size) return -FI_EMSGSIZE;
  const std::lock_guard lock(mutex());
  const auto group = std::ranges::find_if(groups_, [&](const Group& each) {
    return each.membership != nullptr && each.membership->fi_addr == group_address;
  });
  if (group == groups_.end()) return -FI_EINVAL;
  if (!group->core) return -FI_EOPBADSTATE;
  const auto place = std::ranges::find(group->members, root);
  if (place == group->members.end()) return -FI_EINVAL;

  group->reports.push_back(
      has(transmit_flags(flags) | default_flags(Operation::send), Flags::report));
  const Status status = group->core->broadcast({static_cast<std::byte*>(buffer), count * size},
                                               place - group->members.begin(), context);
  if (status != Status::ok) group->reports.pop_back();
  advance(*group);
  return return_code(status);
}

int query_collective(fid_domain*, fi_collective_op operation, fi_collective_attr* attributes,
                     std::uint64_t flags) noexcept {
  if (operation != FI_BROADCAST) return -FI_ENOSYS;
  if (attributes == nullptr || flags != 0) return -FI_EINVAL;
  const std::size_t size =
      attributes->datatype == FI_VOID ? 1 : datatype_size(attributes->datatype);
  if (size == 0) return -FI_EOPNOTSUPP;
  attributes->datatype_attr = {.count = std::numeric_limits<ssize_t>::max() / size, .size = size};
  attributes->max_members = std::numeric_limits<std::int32_t>::max();
  attributes->mode = 0;
  return 0;
}

fi_ops_collective* collective_calls() {
  static fi_ops_collective table{.size = sizeof table,
                                 .barrier = unsupported,
                                 .broadcast = start_broadcast,
                                 .alltoall = unsupported,
                                 .allreduce = unsupported,
                                 .allgather = unsupported,
                                 .reduce_scatter = unsupported,
                                 .reduce = unsupported,
                                 .scatter = unsupported,
                                 .gather = unsupported,
                                 .msg = unsupported,
                                 .barrier2 = unsupported};
  return &table;
}

}  // namespace weft::ofi
