// The public handles. Each call takes the channel's lock and passes on to the state behind it.

#include "core/cm/channel.hpp"

namespace weft::cm {
namespace {

template <typename Value>
constexpr bool is_result = false;
template <typename Value>
constexpr bool is_result<Result<Value>> = true;

Time deadline_after(std::chrono::milliseconds limit) {
  const Time now = Clock::now();
  const auto longest = std::chrono::duration_cast<std::chrono::milliseconds>(never - now);
  return limit < longest ? now + limit : never;
}

Result<Event> wait_until(ChannelState& channel, Time deadline, std::string_view what) {
  do {
    if (auto event = channel.poll()) return std::move(*event);
  } while (wait_readable(channel.descriptor(), deadline));
  return fail(Status::timed_out, "timed out waiting for {}", what);
}

}  // namespace

Result<Channel> Channel::open(const ChannelOptions& options) {
  auto state = ChannelState::open(options);
  if (!state) return fail(state);
  return Channel(std::move(*state));
}

Result<Id> Channel::create_id(const IdOptions& options) { return state_->create_id(options); }
int Channel::descriptor() const { return state_->descriptor(); }
std::optional<Event> Channel::poll() { return state_->poll(); }
ChannelCounters Channel::counters() const { return state_->counters(); }

Result<Event> Channel::wait(std::chrono::milliseconds limit) {
  return wait_until(*state_, deadline_after(limit), "an event");
}

Result<Event> Channel::expect(EventKind kind, std::chrono::milliseconds limit) {
  const Time deadline = deadline_after(limit);
  for (;;) {
    auto event = wait_until(*state_, deadline, to_string(kind));
    if (!event || event->kind == kind) return event;
    if (event->error.status != Status::ok) return Failure(event->error);
    if (event->kind == EventKind::timewait_exit) continue;
    return fail(Status::protocol_error, "expected {} but got {}", to_string(kind),
                to_string(event->kind));
  }
}

Id::Id(std::shared_ptr<ChannelState> channel, IdState* state)
    : channel_(std::move(channel)), state_(state) {}

Id::Id(Id&& other) noexcept
    : channel_(std::move(other.channel_)), state_(std::exchange(other.state_, nullptr)) {}

Id& Id::operator=(Id&& other) noexcept {
  Id old(std::move(other));
  std::swap(channel_, old.channel_);
  std::swap(state_, old.state_);
  return *this;
}

Id::~Id() {
  if (state_ != nullptr) channel_->destroy(*state_);
}

/// An empty id gives an error, or else a zero value.
template <typename Work>
auto Id::locked(Work work) const {
  using Value = decltype(work(*state_));
  if (state_ != nullptr) return channel_->locked([&] { return work(*state_); });
  if constexpr (is_result<Value>) {
    return Value(
        fail(Status::invalid_state, "the id is empty: it was never made, or was moved from"));
  } else {
    return Value{};
  }
}

Result<> Id::bind(const Address& local) {
  return locked([&](IdState& id) { return id.bind(local); });
}

Result<> Id::listen(std::uint32_t backlog) {
  return locked([&](IdState& id) { return id.listen(backlog); });
}

Result<> Id::resolve(const Address& remote) {
  return locked([&](IdState& id) { return id.resolve(remote); });
}

Result<> Id::connect(const ConnectOptions& options) {
  return locked([&](IdState& id) { return id.connect(options); });
}

Result<> Id::accept(const ConnectOptions& options) {
  return locked([&](IdState& id) { return id.accept(options); });
}

Result<> Id::reject(std::span<const std::byte> private_data) {
  return locked([&](IdState& id) { return id.reject(private_data); });
}

Result<> Id::establish() { return locked(std::mem_fn(&IdState::establish)); }
Result<> Id::notify_data() { return locked(std::mem_fn(&IdState::notify_data)); }
Result<> Id::disconnect() { return locked(std::mem_fn(&IdState::disconnect)); }

Result<> Id::join(const Address& group, JoinMode mode) {
  return locked([&](IdState& id) { return id.join(group, mode); });
}

Result<> Id::leave(const Address& group) {
  return locked([&](IdState& id) { return id.leave(group); });
}

Result<> Id::create_qp(const QpOptions& options) {
  return locked([&](IdState& id) { return id.create_qp(options); });
}

void Id::destroy_qp() {
  locked([](IdState& id) {
    id.destroy_qp();
    return true;
  });
}

Result<> Id::create_srq(const SrqOptions& options) {
  return locked([&](IdState& id) {
    const auto ready = id.require_device("create an SRQ");
    return ready ? id.queues().create_srq(id.backend().device(), options) : ready;
  });
}

Result<> Id::share_srq(const Id& owner) {
  const auto srq = owner.locked([](IdState& id) { return id.queues().srq_share(); });
  return locked([&](IdState& id) {
    const auto ready = id.require_device("share an SRQ");
    return ready ? id.queues().adopt_srq(id.backend().device(), srq) : ready;
  });
}

void Id::destroy_srq() {
  locked([](IdState& id) {
    id.queues().destroy_srq();
    return true;
  });
}

Result<verbs::Transition> Id::qp_attributes(ibv_qp_state state) const {
  return locked([&](IdState& id) { return id.qp_attributes(state); });
}

IdKey Id::key() const { return state_ != nullptr ? state_->backend().key : IdKey{}; }
PortSpace Id::space() const { return state_ != nullptr ? state_->traits().space : PortSpace{}; }
QpType Id::type() const { return state_ != nullptr ? state_->traits().type : QpType{}; }

void* Id::context() const {
  return locked([](IdState& id) { return id.context; });
}

void Id::set_context(void* context) {
  locked([&](IdState& id) { return id.context = context; });
}

Address Id::local_address() const {
  return locked([](IdState& id) { return id.backend().local_address(); });
}

Address Id::remote_address() const {
  return locked([](IdState& id) { return id.backend().remote_address(); });
}

ibv_context* Id::device() const {
  return locked([](IdState& id) {
    return id.backend().device() ? id.backend().device()->context() : nullptr;
  });
}

std::uint8_t Id::port_number() const {
  return locked([](IdState& id) { return id.backend().port_number(); });
}

ibv_pd* Id::protection_domain() const {
  return locked([](IdState& id) {
    ibv_pd* in_use = id.queues().protection_domain();
    return in_use == nullptr && id.backend().device() ? id.backend().device()->protection_domain()
                                                      : in_use;
  });
}

ibv_qp* Id::qp() const {
  return locked(
      [](IdState& id) { return id.queues().qp() != nullptr ? id.queues().qp()->get() : nullptr; });
}

std::uint32_t Id::inline_limit() const {
  return locked([](IdState& id) {
    return id.queues().qp() != nullptr ? id.queues().qp()->inline_limit() : 0;
  });
}

ibv_srq* Id::srq() const {
  return locked([](IdState& id) {
    return id.queues().srq() != nullptr ? id.queues().srq()->get() : nullptr;
  });
}

std::uint32_t Id::srq_number() const {
  return locked(
      [](IdState& id) { return id.queues().srq() != nullptr ? id.queues().srq()->number() : 0; });
}

ibv_cq* Id::send_completions() const {
  return locked([](IdState& id) { return id.queues().send_completions(); });
}

ibv_cq* Id::receive_completions() const {
  return locked([](IdState& id) { return id.queues().receive_completions(); });
}

}  // namespace weft::cm
