#include "plugin/ofi/endpoint.hpp"

#include <algorithm>
#include <cstring>

#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {
namespace {

/// The flag of fi_ep_bind that makes a counter count each Operation.
constexpr std::array<std::uint64_t, operation_count> counting_flags = {
    FI_SEND, FI_SEND, FI_READ, FI_WRITE,        FI_WRITE,
    FI_READ, FI_RECV, FI_RECV, FI_REMOTE_WRITE, FI_REMOTE_READ};

constexpr Flags flag_if(std::uint64_t bits, Flags flag) { return bits != 0 ? flag : Flags::none; }

bool is_received(Operation operation) {
  return operation >= Operation::receive && operation != broadcast_operation;
}

}  // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, void* context)
    : fid_ep{identity<Endpoint>(FI_CLASS_EP, context)},
      ignored_source_bits_((info.caps & FI_DIRECTED_RECV) != 0 ? 0 : FI_ADDR_UNSPEC),
      capabilities_(info.caps),
      domain_(domain) {
  static fi_ops_ep operations{.size = sizeof operations,
                              .cancel = call<&Endpoint::cancel>,
                              .getopt = call<&Endpoint::get_option>,
                              .setopt = call<&Endpoint::set_option>,
                              .tx_ctx = unsupported,
                              .rx_ctx = unsupported,
                              .rx_size_left = unsupported,
                              .tx_size_left = unsupported};
  static fi_ops_cm naming{.size = sizeof naming,
                          .setname = call<&Endpoint::set_name>,
                          .getname = call<&Endpoint::get_name>,
                          .getpeer = unsupported,
                          .connect = unsupported,
                          .listen = unsupported,
                          .accept = unsupported,
                          .reject = unsupported,
                          .shutdown = unsupported,
                          .join = call<&Endpoint::join>};
  ops = &operations;
  cm = &naming;
  msg = message_calls(CallKind::general);
  tagged = tagged_calls(CallKind::general);
  rma = access_calls();
  atomic = atomic_calls();
  collective = collective_calls();
  if (info.tx_attr != nullptr) transmit_.operation_flags = info.tx_attr->op_flags;
  if (info.rx_attr != nullptr) receive_.operation_flags = info.rx_attr->op_flags;
  if (is_socket_format(domain.address_format())) {
    name_ =
        SocketAddress::from_bytes(info.src_addr, info.src_addrlen)
            .value_or(SocketAddress::wildcard(SocketAddress::family_of(domain.address_format())));
  }
}

int Endpoint::bind(struct fid* object, std::uint64_t flags) {
  if (enabled_) return -FI_EOPBADSTATE;
  switch (object->fclass) {
    case FI_CLASS_CQ:
      return bind_queue(object_of<CompletionQueue>(object), flags);
    case FI_CLASS_CNTR:
      return bind_counter(object_of<Counter>(object), flags);
    case FI_CLASS_AV:
      if (addresses_) return -FI_EINVAL;
      if (&object_of<AddressVector>(object).domain() != domain_.get()) return -FI_EDOMAIN;
      addresses_ = Use(object_of<AddressVector>(object));
      return 0;
    case FI_CLASS_EQ:
      if (events_) return -FI_EINVAL;
      events_ = Use(object_of<EventQueue>(object));
      return 0;
    default:
      return -FI_EINVAL;
  }
}

int Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags) {
  const std::uint64_t directions = flags & ~FI_SELECTIVE_COMPLETION;
  if (directions == 0 || (directions & ~(FI_TRANSMIT | FI_RECV)) != 0) return -FI_EBADFLAGS;
  if (&queue.domain() != domain_.get()) return -FI_EDOMAIN;
  std::vector<Direction*> named;
  if ((flags & FI_TRANSMIT) != 0) named.push_back(&transmit_);
  if ((flags & FI_RECV) != 0) named.push_back(&receive_);
  if (std::ranges::any_of(named, [](Direction* each) { return bool{each->queue}; })) {
    return -FI_EINVAL;
  }
  for (Direction* each : named) {
    each->queue = Use(queue);
    each->reports_all = directions == flags;
  }
  return 0;
}

int Endpoint::bind_counter(Counter& counter, std::uint64_t flags) {
  if (&counter.domain() != domain_.get()) return -FI_EDOMAIN;
  std::uint64_t unknown = flags;
  for (std::size_t index = 0; index != operation_count; ++index) {
    if ((flags & counting_flags[index]) != 0 && counters_[index]) return -FI_EINVAL;
    unknown &= ~counting_flags[index];
  }
  if (unknown != 0) return -FI_EBADFLAGS;
  for (std::size_t index = 0; index != operation_count; ++index) {
    if ((flags & counting_flags[index]) != 0) counters_[index] = Use(counter);
  }
  return 0;
}

Counter* Endpoint::counter(Operation operation) const {
  return counters_[static_cast<std::size_t>(operation)].get();
}

int Endpoint::control(int command, void* argument) {
  if (command == FI_ENABLE) return enable();
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  return exchange_flags(command, *static_cast<std::uint64_t*>(argument));
}

int Endpoint::exchange_flags(int command, std::uint64_t& flags) {
  const std::uint64_t named = flags & (FI_TRANSMIT | FI_RECV);
  if (named != FI_TRANSMIT && named != FI_RECV) return -FI_EINVAL;
  std::uint64_t& defaults = (named == FI_RECV ? receive_ : transmit_).operation_flags;
  if (command == FI_GETOPSFLAG) {
    flags = defaults;
    return 0;
  }
  if ((flags & unsupported_flags) != 0) return -FI_EBADFLAGS;
  defaults = flags & ~named;
  compute_default_flags();
  return 0;
}

/// A direction needs somewhere to report, unless the endpoint does not use it.
bool Endpoint::lacks_queue() const {
  const bool counts_transmits =
      counter(Operation::send) || counter(Operation::read) || counter(Operation::write);
  return ((capabilities_ & (FI_SEND | FI_READ | FI_WRITE)) != 0 && !transmit_.queue &&
          !counts_transmits) ||
         ((capabilities_ & FI_RECV) != 0 && !receive_.queue && !counter(Operation::receive));
}

int Endpoint::enable() {
  if (enabled_) return 0;
  if (!addresses_) return -FI_ENOAV;
  if (lacks_queue()) return -FI_ENOCQ;
  if (((transmit_.operation_flags | receive_.operation_flags) & unsupported_flags) != 0) {
    return -FI_EBADFLAGS;
  }
  const Result<Address> address = open();
  if (!address) return report(address.error());
  address_ = *address;
  if (name_) {
    auto server = NameServer::start(*name_, address_);
    if (!server) return report(server.error());
    name_server_ = std::move(*server);
  }
  compute_default_flags();
  apply_options();
  enabled_ = true;
  choose_calls();
  attach_listeners();
  return 0;
}

void Endpoint::attach_listeners() {
  add_listener(transmit_.queue.get(),
               transmit_.queue.get() == receive_.queue.get() ? Queues::both : Queues::send);
  add_listener(receive_.queue.get(), Queues::receive);
  for (const Use<Counter>& each : counters_) add_listener(each.get(), Queues{});
  if (has_background_events()) add_listener(events(), Queues{});
  domain_->region_counters().add(*this);
}

void Endpoint::add_listener(Waitable* listener, Queues queues) {
  std::unique_lock lock(mutex_);
  if (listener == nullptr || std::ranges::count(listeners_, listener) != 0) return;
  listeners_.push_back(listener);
  lock.unlock();
  listener->attach(*this, queues);
}

void Endpoint::remove_listener(Waitable& listener) {
  listener.detach(*this);
  const std::lock_guard lock(mutex_);
  std::erase(listeners_, &listener);
}

void Endpoint::remove_listeners() {
  while (!listeners_.empty()) remove_listener(*listeners_.back());
}

void Endpoint::before_close() {
  domain_->region_counters().remove(*this);
  name_server_.reset();
}

Flags Endpoint::transmit_flags(std::uint64_t flags) const {
  return flag_if(transmit_.reports_all || (transmit_.queue && (flags & FI_COMPLETION)),
                 Flags::report) |
         flag_if(flags & FI_INJECT, Flags::inject) |
         flag_if(flags & FI_REMOTE_CQ_DATA, Flags::has_data) |
         flag_if(flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE), Flags::confirm);
}

// A peek has no other way to answer than a completion.
Flags Endpoint::receive_flags(std::uint64_t flags) const {
  const bool asks = receive_.queue && (flags & (FI_COMPLETION | FI_PEEK)) != 0;
  return flag_if(receive_.reports_all || asks, Flags::report) |
         flag_if(flags & FI_PEEK, Flags::peek) | flag_if(flags & FI_CLAIM, Flags::claim) |
         flag_if(flags & FI_DISCARD, Flags::discard) |
         flag_if(flags & FI_MULTI_RECV, Flags::multi_receive);
}

void Endpoint::compute_default_flags() {
  const auto of = [this](Operation operation) -> Flags& {
    return default_flags_[static_cast<std::size_t>(operation)];
  };
  const std::uint64_t transmit = transmit_.operation_flags & ~FI_REMOTE_CQ_DATA;
  default_flags_.fill(transmit_flags(transmit));
  of(Operation::tagged_send) |= Flags::tagged;
  of(Operation::read) = transmit_flags(transmit & FI_COMPLETION);
  of(Operation::receive) =
      receive_flags(receive_.operation_flags & (FI_COMPLETION | FI_MULTI_RECV));
  of(Operation::tagged_receive) =
      receive_flags(receive_.operation_flags & FI_COMPLETION) | Flags::tagged;
  if (enabled_) choose_calls();
}

void Endpoint::progress(Queues queues) {
  const std::lock_guard lock(mutex_);
  collect(queues);
}

void Endpoint::arm() {
  const std::lock_guard lock(mutex_);
  prepare_wait();
  collect(Queues::send);
  collect(Queues::receive);
  for (Waitable* listener : listeners_) listener->wake_if_ready();
}

void Endpoint::deliver(const Completion& completion, std::string cause) {
  const bool received = is_received(completion.operation);
  CompletionQueue* queue = (received ? receive_ : transmit_).queue.get();
  if (queue == nullptr) return;
  if (completion.status != Status::ok && completion.peer != any_peer && cause.empty()) {
    cause = failure(completion.peer);
  }
  queue->add(completion, received ? addresses_->address_of(completion.peer) : FI_ADDR_NOTAVAIL,
             std::move(cause));
}

ssize_t Endpoint::cancel(void* context) {
  return enabled_ ? return_code(cancel_receive(context)) : -FI_EOPBADSTATE;
}

int Endpoint::get_option(int level, int name, void* value, std::size_t* size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  const bool fits = *size >= sizeof multi_receive_minimum_;
  copy_out(&multi_receive_minimum_, sizeof multi_receive_minimum_, value, size);
  return fits ? 0 : -FI_ETOOSMALL;
}

int Endpoint::set_option(int level, int name, const void* value, std::size_t size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (size != sizeof multi_receive_minimum_) return -FI_EINVAL;
  std::memcpy(&multi_receive_minimum_, value, size);
  if (enabled_) apply_options();
  return 0;
}

int Endpoint::get_name(void* buffer, std::size_t* capacity) {
  const std::size_t size = name_ ? name_->size() : sizeof address_;
  const bool fits = buffer != nullptr && *capacity >= size;
  if (fits && !enabled_) return -FI_EOPBADSTATE;
  const void* name = address_.bytes.data();
  if (name_server_) name = name_server_->name().get();
  copy_out(name, size, buffer, capacity);
  return fits ? 0 : -FI_ETOOSMALL;
}

int Endpoint::set_name(void* name, std::size_t size) {
  if (!name_) return -FI_ENOSYS;
  if (enabled_) return -FI_EOPBADSTATE;
  const auto wanted = SocketAddress::from_bytes(name, size);
  if (!wanted || wanted->family() != name_->family()) return -FI_EINVAL;
  name_ = wanted;
  return 0;
}

int Endpoint::join(const void* address, std::uint64_t flags, fid_mc** group, void* context) {
  if (!enabled_) return -FI_EOPBADSTATE;
  if (address == nullptr) return -FI_EINVAL;
  return events() != nullptr ? join_group(address, flags, group, context) : -FI_ENOEQ;
}

}  // namespace weft::ofi
