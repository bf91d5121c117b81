// With one reliable endpoint, which is how the MPIs run, reading goes straight to the core, and
// under FI_THREAD_DOMAIN takes no lock. In every other case, and from an error until it has been
// read, endpoints add their completions to a backlog and reading takes them from there.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <string>

#include "plugin/ofi/domain.hpp"
#include "plugin/ofi/waitable.hpp"
#include "weft/endpoint.hpp"

namespace weft::ofi {

/// Stands in a Completion for the one operation that is not the core endpoint's.
inline constexpr auto broadcast_operation = static_cast<Operation>(operation_count);

class CompletionQueue final : public fid_cq, public Waitable {
 public:
  using Handle = fid_cq;

  CompletionQueue(Domain& domain, fi_cq_format format, void* context);

  int control(int command, void* argument) { return describe_wait_object(command, argument); }
  void attach(Endpoint& endpoint, Queues queues) override;
  void detach(Endpoint& endpoint) override;
  bool is_ready() override;

  const Domain& domain() const { return *domain_; }
  /// `source` is the sender as the application knows it; `cause` explains a failure.
  void add(const Completion& completion, fi_addr_t source, std::string cause);

 private:
  struct Waiting {
    Completion completion;
    fi_addr_t source;
    std::string cause;
  };

  template <typename Entry>
  static fi_ops_cq operations_for();
  void choose_path();
  void note_backlog();

  template <typename Entry>
  [[gnu::noinline]] static ssize_t read(fid_cq* handle, void* entries,
                                        std::size_t capacity) noexcept;
  static ssize_t read_receipts(fid_cq* handle, void* entries, std::size_t capacity) noexcept;
  template <typename Entry>
  ssize_t read_under_locks(void* entries, std::size_t capacity);
  template <typename Entry>
  ssize_t read_core(weft::Endpoint& core, Queues queues, void* entries,
                    std::size_t capacity) noexcept;
  ssize_t set_aside(std::size_t delivered, std::size_t count) noexcept;
  template <typename Entry>
  ssize_t take(void* entries, std::size_t capacity, fi_addr_t* senders);
  template <typename Entry>
  [[gnu::noinline]] ssize_t read_from(void* entries, std::size_t capacity, fi_addr_t* senders);
  template <typename Entry>
  ssize_t read_waiting(void* entries, std::size_t capacity, const void* condition, int timeout);
  template <typename Entry>
  ssize_t read_waiting_from(void* entries, std::size_t capacity, fi_addr_t* senders,
                            const void* condition, int timeout);
  ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);
  int signal();
  const char* explain(int status, const void* data, char* buffer, std::size_t size);

  weft::Endpoint* direct_ = nullptr;  // Null while reading must go through the backlog.
  Queues direct_queues_ = Queues::both;
  fi_ops_cq operations_{};
  fi_cq_format format_;
  std::array<Completion, 64> batch_;

  Use<Domain> domain_;
  std::mutex mutex_;
  std::deque<Waiting> backlog_;
  std::atomic<bool> has_backlog_{false};
  Error last_error_;
  std::atomic<std::uint64_t> signals_{0};
  std::atomic<std::uint64_t> signals_heard_{0};
};

}  // namespace weft::ofi
