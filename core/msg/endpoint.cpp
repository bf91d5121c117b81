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
      : gate_(!options.thread_safe),
        attendant_(engine_, gate_),
        engine_(options, settings, [this] { attendant_.summon(); }),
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

  /// Runs `body(engine, arguments...)` under the gate. After an exception, gives `on_error`.
  template <auto body, auto on_error, typename... Arguments>
  [[gnu::noinline]] decltype(on_error) call(Arguments... arguments) noexcept {
    if (!gate_.enter()) {
      const Visit visit(attendant_);
      return run<body, on_error>(arguments...);
    }
    const auto result = run<body, on_error>(arguments...);
    gate_.leave();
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
    return body(engine_);
  }

  void want_tick() { engine_.want_tick(); }
  const Address& address() const { return address_; }
  int wait_descriptor() const { return attendant_.wait_descriptor(); }
  bool is_inherited() const { return generation_ != service::process_generation(); }

 private:
  using Visit = msg::Attendant::Visit;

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

Status send_on(Engine& engine, const Send* send) {
  msg::Correspondent* peer = engine.find(send->peer);
  if (peer == nullptr) return Status::invalid_argument;
  if (has(send->flags, Flags::tagged) || send->tag == 0) return engine.outbox().send(*peer, *send);
  Send untagged = *send;
  untagged.tag = 0;
  return engine.outbox().send(*peer, untagged);
}

[[gnu::always_inline]] inline bool try_send(Engine& engine, const Send* send) {
  const Flags flags = send->flags;
  msg::Correspondent* peer = engine.known(send->peer);
  if (peer == nullptr || send->segments.size() != 1 || has(flags, Flags::confirm) ||
      !has(flags, Flags::tagged) || !engine.completions().has_room_for_send() ||
      !engine.outbox().try_send(*peer, flags, send->segments[0].iov_base, send->segments[0].iov_len,
                                send->tag, send->data)) [[unlikely]] {
    return false;
  }
  engine.completions().finish_send(send->context, Operation::tagged_send, flags);
  return true;
}

constexpr Flags inject_flags = Flags::inject | Flags::tagged | Flags::has_data;

Status inject_on(Engine& engine, PeerId id, const void* buffer, std::size_t size, std::uint64_t tag,
                 std::uint64_t data) {
  const iovec part{const_cast<void*>(buffer), size};
  const Send send{id, {&part, 1}, tag, data, nullptr, inject_flags};
  return send_on(engine, &send);
}

[[gnu::always_inline]] inline bool try_inject(Engine& engine, PeerId id, const void* buffer,
                                              std::size_t size, std::uint64_t tag,
                                              std::uint64_t data) {
  msg::Correspondent* peer = engine.known(id);
  if (peer == nullptr || !engine.outbox().try_send(*peer, inject_flags, buffer, size, tag, data))
      [[unlikely]] {
    return false;
  }
  engine.completions().count(Operation::tagged_send);
  return true;
}

Status receive_on(Engine& engine, const Receive* receive) {
  if (receive->peer == any_peer) return engine.inbox().post(nullptr, *receive);
  msg::Correspondent* source = engine.find(receive->peer);
  return source != nullptr ? engine.inbox().post(source, *receive) : Status::invalid_argument;
}

[[gnu::always_inline]] inline bool try_receive(Engine& engine, const Receive* receive) {
  msg::Correspondent* source = engine.known(receive->peer);
  return source != nullptr && engine.inbox().try_post(*source, *receive);
}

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

[[gnu::always_inline]] inline std::size_t try_poll(Engine& engine, std::span<Completion> out,
                                                   Queues queues) {
  return engine.poll_express(out, queues);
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
  if (impl_->express<try_send, false>(&send)) [[likely]]
    return Status::ok;
  return impl_->call<send_on, out_of_memory>(&send);
}

Status Endpoint::inject(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                        std::uint64_t data) noexcept {
  if (impl_->express<try_inject, false>(peer, buffer, size, tag, data)) [[likely]]
    return Status::ok;
  return impl_->call<inject_on, out_of_memory>(peer, buffer, size, tag, data);
}

Status Endpoint::receive(const Receive& receive) noexcept {
  if (impl_->express<try_receive, false>(&receive)) [[likely]]
    return Status::ok;
  return impl_->call<receive_on, out_of_memory>(&receive);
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
  std::size_t count = impl_->express<try_poll, Engine::declined>(out, queues);
  if (count == Engine::declined) count = impl_->call<poll_on, std::size_t{0}>(out, queues);
  if (count != 0) {
    msg::Idler::on_work();
  } else if (msg::Idler::on_nothing()) [[unlikely]] {
    msg::Idler::yield();
    impl_->want_tick();
  }
  return count;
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

Statistics Endpoint::statistics() const {
  return impl_->with_engine([](Engine& engine) { return engine.statistics(); });
}

}  // namespace weft
