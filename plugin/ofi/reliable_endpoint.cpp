#include "plugin/ofi/reliable_endpoint.hpp"

#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {

Result<Address> ReliableEndpoint::open() {
  record_route(MpiRoute::provider);
  // An event queue belongs to the fabric, so reading it may overlap with calls on the domain.
  auto opened =
      weft::Endpoint::open({.addresses = &addresses().table(),
                            .regions = &domain().regions(),
                            .thread_safe = domain().is_thread_safe() || has_background_events()});
  if (!opened) return tl::unexpected(opened.error());
  core_ = std::move(*opened);
  monitor_.emplace(*core_, addresses().table());
  for (std::size_t index = 0; index != operation_count; ++index) {
    const auto operation = static_cast<Operation>(index);
    if (Counter* bound = counter(operation)) core_->set_counter(operation, &bound->counts());
  }
  return core_->address();
}

void ReliableEndpoint::choose_calls() {
  if (addresses().holds_names() || direct_core() == nullptr) return;
  msg = message_calls(CallKind::direct);
  constexpr Flags plain = Flags::tagged | Flags::report;
  const bool is_plain = default_flags(Operation::tagged_send) == plain &&
                        default_flags(Operation::tagged_receive) == plain;
  tagged = tagged_calls(is_plain ? CallKind::plain : CallKind::direct);
}

void ReliableEndpoint::collect(Queues queues) {
  // Failures are queued even where no queue is bound, and must not pile up.
  auto wanted = static_cast<unsigned>(queues);
  for (const Queues queue : {Queues::send, Queues::receive}) {
    if (!is_bound(queue)) wanted |= static_cast<unsigned>(queue);
  }
  for (const Completion& completion : poll_core(static_cast<Queues>(wanted))) deliver(completion);
}

}  // namespace weft::ofi
