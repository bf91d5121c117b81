#pragma once

#include "core/base/log.hpp"
#include "core/base/statistics.hpp"
#include "core/msg/async_progress.hpp"
#include "core/msg/idler.hpp"
#include "core/msg/revocation.hpp"
#include "weft/endpoint.hpp"

namespace weft {

/// An endpoint's worker, its lifetime, and the ways in which a call takes its lock.
class Endpoint::Impl {
 public:
  Impl(const EndpointOptions& options, const Settings& settings)
      : lock_(options.thread_safe),
        async_(worker_, lock_),
        worker_(options, settings,
                {.on_event = [this] { async_.summon(); },
                 .on_tick = [this](Time now) { return async_.on_tick(now); },
                 .on_stranded = [this] { async_.check_soon(); }}),
        addresses_(options.addresses->impl()),
        is_recorded_(options.record_statistics) {}

  ~Impl() {
    if (observer_) addresses_.stop_observing(*observer_);
    if (revoker_) {
      revoke([](protocol::Grantor& grantor) { grantor.close(); });
      worker_.regions().remove_revoker(*revoker_);
    }
    async_.stop();
    if (!observer_) return;
    try {
      worker_.close();
      if (is_recorded_) record_statistics(worker_.statistics(), worker_.rails());
    } catch (const std::exception& error) {
      log_line(LogLevel::error, error.what());
    }
  }

  Result<> open() {
    if (auto opened = worker_.open(); !opened) return opened;
    if (auto started = async_.start(); !started) return started;
    address_ = lane::encode(worker_.transport().address());
    observer_ = addresses_.observe([this](PeerId id, std::uint64_t endpoint) {
      const Visit visit(async_);
      worker_.transport().on_removed(id, endpoint);
      worker_.completions().forget(id);
    });
    revoker_ = worker_.regions().add_revoker([this](std::span<const memory::Generation> pieces) {
      revoke([&](protocol::Grantor& grantor) { grantor.revoke(pieces); });
    });
    return {};
  }

  /// Has `begin` end some grants, and waits for the peers that hold them. Safe on any thread.
  void revoke(const std::function<void(protocol::Grantor&)>& begin) {
    if (!is_inherited()) msg::revoke_grants(worker_, async_, begin);
  }

  /// Runs a body that throws nothing and leaves no chores, if the lock is biased. Otherwise gives
  /// `declined`.
  template <auto body, auto declined, typename... Arguments>
  [[gnu::always_inline]] decltype(declined) call_briefly(Arguments... arguments) noexcept {
    if (!lock_.enter()) [[unlikely]]
      return declined;
    const auto result = body(worker_, arguments...);
    lock_.leave();
    return result;
  }

  /// The same for a thread-safe endpoint. Such bodies wake
  /// nobody, so they are not run while a thread sleeps.
  template <auto body, auto declined, typename... Arguments>
  [[gnu::always_inline]] decltype(declined) call_briefly_for_threads(
      Arguments... arguments) noexcept {
    if (!lock_.is_thread_safe()) return declined;
    if (!lock_.enter_as_first_thread()) [[unlikely]]
      return call_briefly_under_lock<body, declined>(arguments...);
    const auto result = body(worker_, arguments...);
    lock_.leave_as_first_thread();
    return result;
  }

  /// Runs `body(worker, arguments...)` under the lock. After an exception, gives `on_error`.
  template <auto body, auto on_error, typename... Arguments>
  [[gnu::noinline]] decltype(on_error) call(Arguments... arguments) noexcept {
    const bool is_plain = lock_.enter();
    if (!is_plain && !lock_.enter_as_first_thread()) {
      const Visit visit(async_);
      return run<body, on_error>(arguments...);
    }
    const auto result = run<body, on_error>(arguments...);
    is_plain ? lock_.leave() : lock_.leave_as_first_thread();
    return result;
  }

  bool prepare_wait(Queues queues) {
    const Visit visit(async_);
    if (worker_.completions().holds_any(queues)) return false;
    async_.prepare_wait();
    return true;
  }

  template <typename Body>
  auto with_worker(const Body& body) {
    const Visit visit(async_);
    worker_.want_chores();
    return body(worker_);
  }

  void intervene(const std::function<void(msg::Worker&)>& body) {
    async_.intervene([&] {
      body(worker_);
      return true;
    });
  }

  /// Passes on how much a poll has found.
  [[gnu::always_inline]] std::size_t yield_if_idle(std::size_t found) {
    if (found != 0) {
      msg::Idler::on_work();
    } else if (msg::Idler::on_nothing()) [[unlikely]] {
      msg::Idler::yield();
      worker_.want_tick();
    }
    return found;
  }

  const Address& address() const { return address_; }
  int wait_descriptor() const { return async_.wait_descriptor(); }
  bool is_inherited() const { return generation_ != service::process_generation(); }

 private:
  using Visit = msg::AsyncProgress::Visit;

  template <auto body, auto declined, typename... Arguments>
  [[gnu::noinline]] decltype(declined) call_briefly_under_lock(Arguments... arguments) noexcept {
    const Visit visit(async_);
    return async_.has_sleeper() ? declined : body(worker_, arguments...);
  }

  template <auto body, auto on_error, typename... Arguments>
  decltype(on_error) run(Arguments... arguments) noexcept {
    worker_.want_chores();
    try {
      return body(worker_, arguments...);
    } catch (const std::exception& error) {
      worker_.fail_all(error.what());
      return on_error;
    }
  }

  msg::BiasedLock lock_;
  msg::AsyncProgress async_;
  msg::Worker worker_;
  Address address_;
  AddressTable::Impl& addresses_;
  bool is_recorded_;
  std::optional<AddressTable::Impl::Observers::iterator> observer_;
  std::optional<RegionTable::Impl::Revokers::iterator> revoker_;
  std::uint64_t generation_ = service::process_generation();
};

}  // namespace weft
