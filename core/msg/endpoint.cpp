// The public endpoint: each call takes the lock, runs on the worker, and lets no exception out.
#include "weft/endpoint.hpp"

#include "core/msg/endpoint_impl.hpp"

namespace weft {

using msg::Worker;

namespace {

constexpr Status out_of_memory = Status::no_resources;

Status send_from(Worker& worker, const Send& send, const memory::Scatter& source) {
  protocol::Partner* peer = worker.find(send.peer);
  if (peer == nullptr) return Status::invalid_argument;
  Send plain = send;
  if (!has(send.flags, Flags::tagged)) plain.tag = 0;
  const Status status = worker.eager().send(*peer, plain, source);
  if (!has(send.flags, Flags::report | Flags::more)) worker.check_for_stranded();
  return status;
}

Status receive_into(Worker& worker, const Receive& receive, const memory::Scatter& sink) {
  protocol::Partner* source = receive.peer == any_peer ? nullptr : worker.find(receive.peer);
  if (source == nullptr && receive.peer != any_peer) return Status::invalid_argument;
  return worker.inbox().post(source, receive, sink);
}

template <auto start, typename Request>
Status with_segments(Worker& worker, const Request* request) {
  if (request->segments.size() > max_segments) return Status::invalid_argument;
  return start(worker, *request, memory::Scatter(request->segments));
}

template <auto start, typename Request>
Status with_packer(Worker& worker, const Request* request, Packer* packer) {
  if (!request->segments.empty()) return Status::invalid_argument;
  return start(worker, *request, memory::Scatter(*packer));
}

[[gnu::always_inline]] inline bool try_send(Worker& worker, PeerId id, iovec part,
                                            std::uint64_t tag, std::uint64_t data, void* context,
                                            Flags flags) {
  protocol::Partner* peer = worker.known(id);
  const bool reported = has(flags, Flags::report);
  if (peer == nullptr || (reported && !worker.completions().has_room_for_plain_send()) ||
      !worker.eager().send_short(*peer, flags, part.iov_base, part.iov_len, tag, data))
      [[unlikely]] {
    return false;
  }
  if (reported) worker.completions().queue_plain_send(context);
  worker.completions().count(Operation::tagged_send);
  return true;
}

template <Flags flags>
Status send_one_on(Worker& worker, const void* buffer, std::size_t size, PeerId id,
                   std::uint64_t tag, std::uint64_t data, void* context) {
  return send_from(worker, {id, {}, tag, data, context, flags}, {const_cast<void*>(buffer), size});
}

/// What follows when the lock had no plain bias, or the short send was declined.
template <Flags flags>
[[gnu::noinline]] Status send_one(Endpoint::Impl& impl, const void* buffer, std::size_t size,
                                  PeerId id, std::uint64_t tag, std::uint64_t data, void* context) {
  const iovec part{const_cast<void*>(buffer), size};
  if (impl.call_briefly_for_threads<try_send, false>(id, part, tag, data, context, flags)) {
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
  if (impl.call_briefly<try_send, false>(id, part, tag, data, context, flags)) [[likely]]
    return Status::ok;
  return send_one<flags>(impl, buffer, size, id, tag, data, context);
}

// As with a short send, shm and connections leave no chores. Without memory, nothing is sent.
template <bool briefly>
bool send_now_on(Worker& worker, PeerId id, ByteView bytes, std::uint64_t tag,
                 std::uint64_t data) noexcept try {
  protocol::Partner* peer = worker.known(id);
  if (peer == nullptr ||
      (briefly && peer->outlet != peer::Outlet::shm && peer->outlet != peer::Outlet::connection) ||
      !worker.eager().send_now(*peer, Flags::tagged | Flags::has_data, bytes, tag, data)) {
    return false;
  }
  worker.completions().count(Operation::tagged_send);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

constexpr Flags plain_receive = Flags::tagged | Flags::report;

Status receive_one_on(Worker& worker, void* buffer, std::size_t size, std::uint64_t ignore,
                      PeerId id, std::uint64_t tag, void* context) {
  return receive_into(worker, {id, {}, tag, ignore, context, plain_receive}, {buffer, size});
}

[[gnu::always_inline]] inline bool try_receive(Worker& worker, PeerId id, iovec part,
                                               std::uint64_t tag, std::uint64_t ignore,
                                               void* context) {
  protocol::Partner* source = worker.known(id);
  return (source != nullptr || id == any_peer) &&
         worker.inbox().try_post({source, tag, ignore}, part, context);
}

[[gnu::noinline]] Status receive_one(Endpoint::Impl& impl, void* buffer, std::size_t size,
                                     std::uint64_t ignore, PeerId id, std::uint64_t tag,
                                     void* context) {
  if (impl.call_briefly_for_threads<try_receive, false>(id, iovec{buffer, size}, tag, ignore,
                                                        context)) {
    return Status::ok;
  }
  return impl.call<receive_one_on, out_of_memory>(buffer, size, ignore, id, tag, context);
}

[[gnu::always_inline]] inline bool try_flush(Worker& worker) {
  worker.eager().end_burst();
  return !worker.outbox().has_backlog();
}

bool flush_on(Worker& worker) {
  const bool flushed = try_flush(worker) || worker.outbox().flush();
  worker.check_for_stranded();
  return flushed;
}

Status cancel_on(Worker& worker, void* context) { return worker.inbox().cancel(context); }

template <auto start, typename Request>
Status access_on(Worker& worker, const Request* request) {
  protocol::Partner* peer = worker.find(request->peer);
  if (peer == nullptr) return Status::invalid_argument;
  const Status status = (worker.initiator().*start)(*peer, *request);
  if (status == Status::again) worker.progress();  // For a caller that only repeats the call.
  return status;
}

[[gnu::always_inline]] inline std::size_t poll_on(Worker& worker, std::span<Completion> out,
                                                  Queues queues) {
  protocol::Completions& completions = worker.completions();
  const bool is_direct = completions.may_bypass() && completions.includes(queues, Queues::receive);
  const std::size_t count =
      worker.run_round<Completion>({out.data(), out.data() + (is_direct ? out.size() : 0)}) -
      out.data();
  return count + completions.take(out.subspan(count), queues);
}

/// Through the queues, so that a sleeping thread hears of each completion.
std::size_t poll_locked(Worker& worker, std::span<Completion> out, Queues queues) {
  worker.progress();
  return worker.completions().take(out, queues);
}

[[gnu::always_inline]] inline std::size_t poll_receipts_on(Worker& worker, std::span<Receipt> out) {
  protocol::Completions& completions = worker.completions();
  if (!completions.may_bypass()) [[unlikely]]
    return Endpoint::needs_poll;
  Receipt* const end = out.data() + out.size();
  Receipt* const next =
      completions.take_plain_sends(worker.run_round<Receipt>({out.data(), end}), end);
  return next != out.data() || completions.may_bypass() ? next - out.data() : Endpoint::needs_poll;
}

template <auto body, typename... Arguments>
[[gnu::noinline]] std::size_t poll_for_threads(Endpoint::Impl& impl, Arguments... arguments) {
  return impl.call_briefly_for_threads<body, Endpoint::needs_poll>(arguments...);
}

template <auto body, typename... Arguments>
[[gnu::always_inline]] inline std::size_t poll_briefly(Endpoint::Impl& impl,
                                                       Arguments... arguments) {
  const std::size_t count = impl.call_briefly<body, Endpoint::needs_poll>(arguments...);
  return count != Endpoint::needs_poll ? count : poll_for_threads<body>(impl, arguments...);
}

}  // namespace

void msg::visit(Endpoint::Impl& endpoint, const std::function<void(Worker&)>& body) {
  endpoint.with_worker(body);
}

void msg::intervene(Endpoint::Impl& endpoint, const std::function<void(Worker&)>& body) {
  endpoint.intervene(body);
}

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
      (impl_->call_briefly<try_send, false>(send.peer, send.segments[0], send.tag, send.data,
                                            send.context, send.flags) ||
       impl_->call_briefly_for_threads<try_send, false>(send.peer, send.segments[0], send.tag,
                                                        send.data, send.context, send.flags))) {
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

bool Endpoint::send_now(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                        std::uint64_t data) noexcept {
  const ByteView bytes{static_cast<const std::byte*>(buffer), size};
  // A longer one may be faster by a single copy.
  return size <= lane::CopyGauge::least_limit &&
         (impl_->call_briefly<send_now_on<true>, false>(peer, bytes, tag, data) ||
          impl_->call<send_now_on<false>, false>(peer, bytes, tag, data));
}

void Endpoint::flush() noexcept {
  if (!impl_->call_briefly<try_flush, false>()) impl_->call<flush_on, false>();
}

Status Endpoint::receive_tagged(void* buffer, std::size_t size, std::uint64_t ignore, PeerId peer,
                                std::uint64_t tag, void* context) noexcept {
  if (impl_->call_briefly<try_receive, false>(peer, iovec{buffer, size}, tag, ignore, context))
      [[likely]] {
    return Status::ok;
  }
  return receive_one(*impl_, buffer, size, ignore, peer, tag, context);
}

Status Endpoint::cancel(void* context) noexcept {
  return impl_->call<cancel_on, out_of_memory>(context);
}

Status Endpoint::read(const Access& access) noexcept {
  return impl_->call<access_on<&protocol::Initiator::read, Access>, out_of_memory>(&access);
}

Status Endpoint::write(const Access& access) noexcept {
  return impl_->call<access_on<&protocol::Initiator::write, Access>, out_of_memory>(&access);
}

Status Endpoint::atomic(const Atomic& atomic) noexcept {
  return impl_->call<access_on<&protocol::Initiator::atomic, Atomic>, out_of_memory>(&atomic);
}

Status Endpoint::batch(const Batch& batch) noexcept {
  return impl_->call<access_on<&protocol::Initiator::batch, Batch>, out_of_memory>(&batch);
}

std::size_t Endpoint::poll(std::span<Completion> out, Queues queues) noexcept {
  std::size_t count = poll_briefly<poll_on>(*impl_, out, queues);
  if (count == needs_poll) count = impl_->call<poll_locked, std::size_t{0}>(out, queues);
  return impl_->yield_if_idle(count);
}

std::size_t Endpoint::poll_receipts(std::span<Receipt> out) noexcept {
  Impl& impl = *impl_;
  const std::size_t count = poll_briefly<poll_receipts_on>(impl, out);
  return count == needs_poll ? count : impl.yield_if_idle(count);
}

bool Endpoint::prepare_wait(Queues queues) noexcept { return impl_->prepare_wait(queues); }

int Endpoint::wait_descriptor() const noexcept { return impl_->wait_descriptor(); }

void Endpoint::set_counter(Operation operation, Counter* counter) noexcept {
  impl_->with_worker([&](Worker& worker) { worker.completions().set_counter(operation, counter); });
  if (counter != nullptr && operation >= Operation::remote_write) {
    impl_->revoke([](protocol::Grantor& grantor) { grantor.revoke(grantor.granted()); });
  }
}

void Endpoint::set_multi_receive_minimum(std::size_t size) noexcept {
  impl_->with_worker([&](Worker& worker) { worker.inbox().set_multi_receive_minimum(size); });
}

std::string Endpoint::failure(PeerId peer) const {
  return impl_->with_worker([&](Worker& worker) {
    const protocol::Partner* found = worker.find(peer);
    return found != nullptr ? found->fate.text : std::string();
  });
}

void Endpoint::set_peer_names(std::function<std::string(PeerId)> name) {
  impl_->with_worker(
      [&](Worker& worker) { worker.transport().peers().set_names(std::move(name)); });
}

Statistics Endpoint::statistics() const {
  return impl_->with_worker([](Worker& worker) { return worker.statistics(); });
}

RailReport Endpoint::rails() const {
  return impl_->with_worker([](Worker& worker) { return worker.rails(); });
}

}  // namespace weft
