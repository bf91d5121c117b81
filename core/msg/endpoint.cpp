// The public endpoint: each call passes the gate, runs on the engine, and lets no exception out.
#include "weft/endpoint.hpp"

#include "core/base/log.hpp"
#include "core/msg/attendant.hpp"
#include "core/msg/idler.hpp"

namespace weft {

using msg::Engine;

class Endpoint::Impl {
 public:
  Impl(const EndpointOptions& options, const Settings& settings)
      : gate_(options.thread_safe),
        attendant_(engine_, gate_),
        engine_(options, settings,
                {.on_event = [this] { attendant_.summon(); },
                 .on_tick = [this](Time now) { attendant_.on_tick(now); }}),
        addresses_(options.addresses->impl()) {}

  ~Impl() {
    if (observer_) addresses_.stop_observing(*observer_);
    attendant_.stop();
    if (!observer_) return;
    try {
      engine_.close();
      record_statistics(engine_.statistics());
    } catch (const std::exception& error) {
      log_line(LogLevel::error, error.what());
    }
  }

  Result<> open() {
    if (auto opened = engine_.open(); !opened) return opened;
    if (auto started = attendant_.start(); !started) return started;
    address_ = lane::encode(engine_.transport().address());
    observer_ = addresses_.observe([this](PeerId id, std::uint64_t endpoint) {
      const Visit visit(attendant_);
      engine_.transport().roster().forget(id, endpoint);
      engine_.completions().forget(id);
    });
    return {};
  }

  /// Tries an express way, which never throws, if the gate is open. Otherwise gives `declined`.
  template <auto body, auto declined, typename... Arguments>
  [[gnu::always_inline]] decltype(declined) express(Arguments... arguments) noexcept {
    if (!gate_.enter()) [[unlikely]]
      return declined;
    const auto result = body(engine_, arguments...);
    gate_.leave();
    return result;
  }

  /// The same for a thread-safe endpoint, whose gate has no open front. The express ways wake
  /// nobody, so they are not taken while a thread sleeps.
  template <auto body, auto declined, typename... Arguments>
  [[gnu::always_inline]] decltype(declined) express_for_threads(Arguments... arguments) noexcept {
    if (!gate_.is_thread_safe()) return declined;
    if (!gate_.enter_by_side()) [[unlikely]]
      return express_under_lock<body, declined>(arguments...);
    const auto result = body(engine_, arguments...);
    gate_.leave_by_side();
    return result;
  }

  /// Runs `body(engine, arguments...)` under the gate. After an exception, gives `on_error`.
  template <auto body, auto on_error, typename... Arguments>
  [[gnu::noinline]] decltype(on_error) call(Arguments... arguments) noexcept {
    const bool by_front = gate_.enter();
    if (!by_front && !gate_.enter_by_side()) {
      const Visit visit(attendant_);
      return run<body, on_error>(arguments...);
    }
    const auto result = run<body, on_error>(arguments...);
    by_front ? gate_.leave() : gate_.leave_by_side();
    return result;
  }

  bool prepare_wait(Queues queues) {
    const Visit visit(attendant_);
    if (engine_.completions().holds_any(queues)) return false;
    attendant_.prepare_wait();
    return true;
  }

  template <typename Body>
  auto with_engine(Body body) {
    const Visit visit(attendant_);
    engine_.end_express();
    return body(engine_);
  }

  /// Passes on how much a poll has found.
  [[gnu::always_inline]] std::size_t yield_if_idle(std::size_t found) {
    if (found != 0) {
      msg::Idler::on_work();
    } else if (msg::Idler::on_nothing()) [[unlikely]] {
      msg::Idler::yield();
      engine_.want_tick();
    }
    return found;
  }

  const Address& address() const { return address_; }
  int wait_descriptor() const { return attendant_.wait_descriptor(); }
  bool is_inherited() const { return generation_ != service::process_generation(); }

 private:
  using Visit = msg::Attendant::Visit;

  template <auto body, auto declined, typename... Arguments>
  [[gnu::noinline]] decltype(declined) express_under_lock(Arguments... arguments) noexcept {
    const Visit visit(attendant_);
    return attendant_.has_sleeper() ? declined : body(engine_, arguments...);
  }

  template <auto body, auto on_error, typename... Arguments>
  decltype(on_error) run(Arguments... arguments) noexcept {
    engine_.end_express();
    try {
      return body(engine_, arguments...);
    } catch (const std::exception& error) {
      engine_.fail_all(error.what());
      return on_error;
    }
  }

  msg::Gate gate_;
  msg::Attendant attendant_;
  Engine engine_;
  Address address_;
  AddressTable::Impl& addresses_;
  std::optional<AddressTable::Impl::Observers::iterator> observer_;
  std::uint64_t generation_ = service::process_generation();
};

namespace {

constexpr Status out_of_memory = Status::no_resources;

Status send_from(Engine& engine, const Send& send, const msg::Scatter& source) {
  msg::Correspondent* peer = engine.find(send.peer);
  if (peer == nullptr) return Status::invalid_argument;
  if (has(send.flags, Flags::tagged) || send.tag == 0) {
    return engine.outbox().send(*peer, send, source);
  }
  Send untagged = send;
  untagged.tag = 0;
  return engine.outbox().send(*peer, untagged, source);
}

Status receive_into(Engine& engine, const Receive& receive, const msg::Scatter& sink) {
  msg::Correspondent* source = receive.peer == any_peer ? nullptr : engine.find(receive.peer);
  if (source == nullptr && receive.peer != any_peer) return Status::invalid_argument;
  return engine.inbox().post(source, receive, sink);
}

template <auto start, typename Request>
Status with_segments(Engine& engine, const Request* request) {
  if (request->segments.size() > max_segments) return Status::invalid_argument;
  return start(engine, *request, msg::Scatter(request->segments));
}

template <auto start, typename Request>
Status with_packer(Engine& engine, const Request* request, Packer* packer) {
  if (!request->segments.empty()) return Status::invalid_argument;
  return start(engine, *request, msg::Scatter(*packer));
}

[[gnu::always_inline]] inline bool try_send(Engine& engine, PeerId id, iovec part,
                                            std::uint64_t tag, std::uint64_t data, void* context,
                                            Flags flags) {
  msg::Correspondent* peer = engine.known(id);
  const bool reported = has(flags, Flags::report);
  if (peer == nullptr || (reported && !engine.completions().has_room_for_express_send()) ||
      !engine.outbox().try_send(*peer, flags, part.iov_base, part.iov_len, tag, data))
      [[unlikely]] {
    return false;
  }
  if (reported) engine.completions().queue_express_send(context);
  engine.completions().count(Operation::tagged_send);
  return true;
}

template <Flags flags>
Status send_one_on(Engine& engine, const void* buffer, std::size_t size, PeerId id,
                   std::uint64_t tag, std::uint64_t data, void* context) {
  return send_from(engine, {id, {}, tag, data, context, flags}, {const_cast<void*>(buffer), size});
}

/// What follows when the front of the gate was closed, or the express way declined.
template <Flags flags>
[[gnu::noinline]] Status send_one(Endpoint::Impl& impl, const void* buffer, std::size_t size,
                                  PeerId id, std::uint64_t tag, std::uint64_t data, void* context) {
  const iovec part{const_cast<void*>(buffer), size};
  if (impl.express_for_threads<try_send, false>(id, part, tag, data, context, flags)) {
    return Status::ok;
  }
  return impl.call<send_one_on<flags>, out_of_memory>(buffer, size, id, tag, data, context);
}

template <Flags kind>
[[gnu::always_inline]] inline Status send_short(Endpoint::Impl& impl, const void* buffer,
                                                std::size_t size, PeerId id, std::uint64_t tag,
                                                std::uint64_t data, void* context) {
  constexpr Flags flags = kind | Flags::tagged | Flags::has_data;
  const iovec part{const_cast<void*>(buffer), size};
  if (impl.express<try_send, false>(id, part, tag, data, context, flags)) [[likely]]
    return Status::ok;
  return send_one<flags>(impl, buffer, size, id, tag, data, context);
}

constexpr Flags plain_receive = Flags::tagged | Flags::report;

Status receive_one_on(Engine& engine, void* buffer, std::size_t size, std::uint64_t ignore,
                      PeerId id, std::uint64_t tag, void* context) {
  return receive_into(engine, {id, {}, tag, ignore, context, plain_receive}, {buffer, size});
}

[[gnu::always_inline]] inline bool try_receive(Engine& engine, PeerId id, iovec part,
                                               std::uint64_t tag, std::uint64_t ignore,
                                               void* context) {
  msg::Correspondent* source = engine.known(id);
  return (source != nullptr || id == any_peer) &&
         engine.inbox().try_post({source, tag, ignore}, part, context);
}

[[gnu::noinline]] Status receive_one(Endpoint::Impl& impl, void* buffer, std::size_t size,
                                     std::uint64_t ignore, PeerId id, std::uint64_t tag,
                                     void* context) {
  if (impl.express_for_threads<try_receive, false>(id, iovec{buffer, size}, tag, ignore, context)) {
    return Status::ok;
  }
  return impl.call<receive_one_on, out_of_memory>(buffer, size, ignore, id, tag, context);
}

[[gnu::always_inline]] inline bool try_flush(Engine& engine) {
  engine.outbox().end_burst();
  return !engine.outbox().has_backlog();
}

bool flush_on(Engine& engine) { return try_flush(engine) || engine.outbox().flush(); }

Status cancel_on(Engine& engine, void* context) { return engine.inbox().cancel(context); }

template <auto start, typename Request>
Status access_on(Engine& engine, const Request* request) {
  msg::Correspondent* peer = engine.find(request->peer);
  if (peer == nullptr) return Status::invalid_argument;
  return (engine.initiator().*start)(*peer, *request);
}

std::size_t poll_on(Engine& engine, std::span<Completion> out, Queues queues) {
  return engine.poll(out, queues);
}

template <typename Entry>
[[gnu::always_inline]] inline std::size_t try_poll(Engine& engine, std::span<Entry> out,
                                                   Queues queues) {
  return engine.poll_express(out, queues);
}

template <typename Entry>
[[gnu::noinline]] std::size_t try_poll_for_threads(Endpoint::Impl& impl, std::span<Entry> out,
                                                   Queues queues) {
  return impl.express_for_threads<try_poll<Entry>, Endpoint::needs_poll>(out, queues);
}

template <typename Entry>
[[gnu::always_inline]] inline std::size_t poll_express(Endpoint::Impl& impl, std::span<Entry> out,
                                                       Queues queues) {
  const std::size_t count = impl.express<try_poll<Entry>, Endpoint::needs_poll>(out, queues);
  return count != Endpoint::needs_poll ? count : try_poll_for_threads(impl, out, queues);
}

}  // namespace

Result<Endpoint> Endpoint::open(const EndpointOptions& options) {
  if (options.addresses == nullptr) {
    return fail(Status::invalid_argument, "an endpoint needs an address table");
  }
  if (options.settings == nullptr && !process_settings()) return fail(process_settings());
  auto impl = std::make_unique<Impl>(
      options, options.settings != nullptr ? *options.settings : *process_settings());
  if (auto opened = impl->open(); !opened) return fail(opened);
  return Endpoint(std::move(impl));
}

Endpoint::Endpoint(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Endpoint::Endpoint(Endpoint&& other) noexcept = default;

Endpoint& Endpoint::operator=(Endpoint&& other) noexcept {
  const Endpoint replaced(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Endpoint::~Endpoint() {
  // In a forked child, the queue pairs and the shared memory are still the parent's.
  if (impl_ && impl_->is_inherited()) std::ignore = impl_.release();
}

const Address& Endpoint::address() const noexcept { return impl_->address(); }

Status Endpoint::send(const Send& send) noexcept {
  if (send.segments.size() == 1 && has(send.flags, Flags::tagged) &&
      !has(send.flags, Flags::confirm | Flags::synchronous) &&
      (impl_->express<try_send, false>(send.peer, send.segments[0], send.tag, send.data,
                                       send.context, send.flags) ||
       impl_->express_for_threads<try_send, false>(send.peer, send.segments[0], send.tag, send.data,
                                                   send.context, send.flags))) {
    return Status::ok;
  }
  return impl_->call<with_segments<send_from, Send>, out_of_memory>(&send);
}

Status Endpoint::send(const Send& send, Packer& packer) noexcept {
  return impl_->call<with_packer<send_from, Send>, out_of_memory>(&send, &packer);
}

Status Endpoint::receive(const Receive& receive) noexcept {
  if (receive.segments.size() == 1 && receive.flags == plain_receive) {
    const iovec part = receive.segments[0];
    return receive_tagged(part.iov_base, part.iov_len, receive.ignore, receive.peer, receive.tag,
                          receive.context);
  }
  return impl_->call<with_segments<receive_into, Receive>, out_of_memory>(&receive);
}

Status Endpoint::receive(const Receive& receive, Packer& packer) noexcept {
  return impl_->call<with_packer<receive_into, Receive>, out_of_memory>(&receive, &packer);
}

Status Endpoint::inject(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                        std::uint64_t data) noexcept {
  return send_short<Flags::inject>(*impl_, buffer, size, peer, tag, data, nullptr);
}

Status Endpoint::inject_more(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                             std::uint64_t data) noexcept {
  return send_short<Flags::inject | Flags::more>(*impl_, buffer, size, peer, tag, data, nullptr);
}

Status Endpoint::send_tagged(const void* buffer, std::size_t size, PeerId peer, std::uint64_t tag,
                             std::uint64_t data, void* context) noexcept {
  return send_short<Flags::report>(*impl_, buffer, size, peer, tag, data, context);
}

void Endpoint::flush() noexcept {
  if (!impl_->express<try_flush, false>()) impl_->call<flush_on, false>();
}

Status Endpoint::receive_tagged(void* buffer, std::size_t size, std::uint64_t ignore, PeerId peer,
                                std::uint64_t tag, void* context) noexcept {
  if (impl_->express<try_receive, false>(peer, iovec{buffer, size}, tag, ignore, context))
      [[likely]] {
    return Status::ok;
  }
  return receive_one(*impl_, buffer, size, ignore, peer, tag, context);
}

Status Endpoint::cancel(void* context) noexcept {
  return impl_->call<cancel_on, out_of_memory>(context);
}

Status Endpoint::read(const Access& access) noexcept {
  return impl_->call<access_on<&msg::Initiator::read, Access>, out_of_memory>(&access);
}

Status Endpoint::write(const Access& access) noexcept {
  return impl_->call<access_on<&msg::Initiator::write, Access>, out_of_memory>(&access);
}

Status Endpoint::atomic(const Atomic& atomic) noexcept {
  return impl_->call<access_on<&msg::Initiator::atomic, Atomic>, out_of_memory>(&atomic);
}

std::size_t Endpoint::poll(std::span<Completion> out, Queues queues) noexcept {
  std::size_t count = poll_express(*impl_, out, queues);
  if (count == needs_poll) count = impl_->call<poll_on, std::size_t{0}>(out, queues);
  return impl_->yield_if_idle(count);
}

std::size_t Endpoint::poll_receipts(std::span<Receipt> out) noexcept {
  Impl& impl = *impl_;
  const std::size_t count = poll_express(impl, out, Queues::both);
  return count == needs_poll ? count : impl.yield_if_idle(count);
}

bool Endpoint::prepare_wait(Queues queues) noexcept { return impl_->prepare_wait(queues); }

int Endpoint::wait_descriptor() const noexcept { return impl_->wait_descriptor(); }

void Endpoint::set_counter(Operation operation, Counter* counter) noexcept {
  impl_->with_engine([&](Engine& engine) { engine.completions().set_counter(operation, counter); });
}

void Endpoint::set_multi_receive_minimum(std::size_t size) noexcept {
  impl_->with_engine([&](Engine& engine) { engine.inbox().set_multi_receive_minimum(size); });
}

std::string Endpoint::failure(PeerId peer) const {
  return impl_->with_engine([&](Engine& engine) {
    const msg::Correspondent* found = engine.find(peer);
    return found != nullptr ? found->failure : std::string();
  });
}

void Endpoint::set_peer_names(std::function<std::string(PeerId)> name) {
  impl_->with_engine(
      [&](Engine& engine) { engine.transport().roster().set_names(std::move(name)); });
}

Statistics Endpoint::statistics() const {
  return impl_->with_engine([](Engine& engine) { return engine.statistics(); });
}

}  // namespace weft
