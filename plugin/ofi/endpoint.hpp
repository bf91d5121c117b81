#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugin/ofi/address_vector.hpp"
#include "plugin/ofi/completion_queue.hpp"
#include "plugin/ofi/counter.hpp"
#include "plugin/ofi/name_service.hpp"
#include "weft/endpoint.hpp"

namespace weft::ofi {

/// Flags that would promise something Weft does not do.
inline constexpr std::uint64_t unsupported_flags =
    FI_FENCE | FI_TRIGGER | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;

/// What every kind of endpoint has: its bindings, its name and its default flags.
class Endpoint : public fid_ep, public Shared {
 public:
  using Handle = fid_ep;

  virtual ~Endpoint() = default;

  int bind(struct fid* object, std::uint64_t flags);
  int control(int command, void* argument);
  void before_close();

  /// The core's flags for a call with libfabric's `flags`.
  Flags transmit_flags(std::uint64_t flags) const;
  Flags receive_flags(std::uint64_t flags) const;
  /// The same for the calls that take none.
  Flags default_flags(Operation operation) const {
    return default_flags_[static_cast<std::size_t>(operation)];
  }
  /// Without FI_DIRECTED_RECV, a receive's source is ignored.
  fi_addr_t source_filter(fi_addr_t source) const { return source | ignored_source_bits_; }

  /// Starts an operation whose peer is still an fi_addr_t.
  template <typename Request>
  ssize_t post(Status (Endpoint::*start)(const Request&), Request request) noexcept try {
    if (!enabled_) return -FI_EOPBADSTATE;
    const Status status = addresses_->translate(request.peer);
    return return_code(status == Status::ok ? (this->*start)(request) : status);
  } catch (...) {
    return report_exception();
  }
  virtual Status send(const Send& send) = 0;
  virtual Status receive(const Receive& receive) = 0;
  virtual Status read(const Access&) { return Status::unsupported; }
  virtual Status write(const Access&) { return Status::unsupported; }
  virtual Status update(const Atomic&) { return Status::unsupported; }

  /// From now on `listener` drives this endpoint and is woken by it. Null or a repeat does nothing.
  void add_listener(Waitable* listener, Queues queues);
  void remove_listener(Waitable& listener);
  void remove_listeners();

  /// Makes progress and adds to the bound queues at least what `queues` hold, up to a batch.
  void progress(Queues queues);
  /// Makes the wait descriptors signal what happens next, and wakes whoever has news already.
  void arm();
  virtual std::vector<int> wait_descriptors() const = 0;
  /// The core's endpoint, if its completions can go to the application as they are.
  virtual weft::Endpoint* direct_core() { return nullptr; }
  /// Held while completions move from the core to a queue or a caller.
  std::mutex& mutex() { return mutex_; }
  /// Adds the completion to the queue that is bound for it, if any.
  void deliver(const Completion& completion, std::string cause = {});

 protected:
  Endpoint(Domain& domain, const fi_info& info, void* context);

  /// Opens the core's endpoint and returns its address.
  virtual Result<Address> open() = 0;
  /// Called once the endpoint is enabled, and whenever its default flags change after that.
  virtual void choose_calls() {}
  /// The next two run with mutex() held.
  virtual void collect(Queues queues) = 0;
  virtual void prepare_wait() = 0;
  virtual Status cancel_receive(void* context) = 0;
  virtual int join_group(const void*, std::uint64_t, fid_mc**, void*) { return -FI_ENOSYS; }
  virtual std::string failure(PeerId) const { return {}; }
  virtual void apply_options() {}
  /// Whether reading the event queue must drive this endpoint.
  virtual bool has_background_events() const { return false; }

  bool is_enabled() const { return enabled_; }
  Domain& domain() const { return *domain_; }
  AddressVector& addresses() const { return *addresses_; }
  EventQueue* events() const { return events_ ? events_.get() : domain_->events(); }
  Counter* counter(Operation operation) const;
  bool is_bound(Queues queue) const { return static_cast<bool>(direction(queue).queue); }
  std::size_t multi_receive_minimum() const { return multi_receive_minimum_; }

 private:
  struct Direction {
    Use<CompletionQueue> queue;
    std::uint64_t operation_flags = 0;
    bool reports_all = false;
  };

  const Direction& direction(Queues queue) const {
    return queue == Queues::send ? transmit_ : receive_;
  }
  int bind_queue(CompletionQueue& queue, std::uint64_t flags);
  int bind_counter(Counter& counter, std::uint64_t flags);
  bool lacks_queue() const;
  void attach_listeners();
  int enable();
  int exchange_flags(int command, std::uint64_t& flags);
  void compute_default_flags();

  ssize_t cancel(void* context);
  int get_option(int level, int name, void* value, std::size_t* size);
  int set_option(int level, int name, const void* value, std::size_t size);
  int get_name(void* buffer, std::size_t* capacity);
  int set_name(void* name, std::size_t size);
  int join(const void* address, std::uint64_t flags, fid_mc** group, void* context);

  std::array<Flags, operation_count> default_flags_{};
  fi_addr_t ignored_source_bits_;
  bool enabled_ = false;
  std::uint64_t capabilities_;
  std::size_t multi_receive_minimum_ = 64;

  Use<Domain> domain_;
  Use<AddressVector> addresses_;
  Use<EventQueue> events_;
  Direction transmit_;
  Direction receive_;
  std::array<Use<Counter>, operation_count> counters_;
  std::vector<Waitable*> listeners_;
  std::mutex mutex_;

  Address address_;
  std::optional<SocketAddress> name_;
  std::unique_ptr<NameServer> name_server_;
};

}  // namespace weft::ofi
