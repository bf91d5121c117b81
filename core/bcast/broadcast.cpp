#include "weft/broadcast.hpp"

#include <numeric>
#include <utility>

#include "core/base/error.hpp"
#include "core/base/identity.hpp"
#include "core/bcast/engine.hpp"

namespace weft {

BroadcastGroup::BroadcastGroup(BroadcastGroup&& other) noexcept
    : impl_(std::exchange(other.impl_, nullptr)) {}

BroadcastGroup& BroadcastGroup::operator=(BroadcastGroup&& other) noexcept {
  const BroadcastGroup old(std::exchange(impl_, std::exchange(other.impl_, nullptr)));
  return *this;
}

BroadcastGroup::~BroadcastGroup() {
  if (impl_ != nullptr && !impl_->engine.belongs_to_parent()) impl_->engine.leave(*impl_);
}

GroupState BroadcastGroup::state() const noexcept {
  const auto lock = impl_->engine.lock();
  return impl_->member.state();
}

std::string BroadcastGroup::cause() const {
  const auto lock = impl_->engine.lock();
  return impl_->member.cause();
}

Status BroadcastGroup::broadcast(std::span<std::byte> buffer, std::size_t root,
                                 void* context) noexcept {
  if (root >= impl_->member.position().tree().size()) return Status::invalid_argument;
  impl_->engine.with_member(*impl_, [&](bcast::Member& member) {
    member.broadcast(buffer, static_cast<bcast::Rank>(root), context);
  });
  return Status::ok;
}

Status BroadcastGroup::allgather(std::span<std::byte> buffer, std::span<const std::size_t> sizes,
                                 void* context) noexcept {
  if (sizes.size() != impl_->member.position().tree().size() ||
      std::reduce(sizes.begin(), sizes.end()) != buffer.size()) {
    return Status::invalid_argument;
  }
  impl_->engine.with_member(
      *impl_, [&](bcast::Member& member) { member.allgather(buffer, sizes, context); });
  return Status::ok;
}

void BroadcastGroup::abort(std::string_view cause) noexcept {
  if (cause.empty()) cause = "a member has given up";
  impl_->engine.with_member(*impl_, [&](bcast::Member& member) { member.abort(cause); });
}

std::size_t BroadcastGroup::poll(std::span<BroadcastCompletion> out) noexcept {
  return impl_->engine.poll(*impl_, out);
}

Result<Broadcaster> Broadcaster::open(const Settings* settings) { return open(nullptr, settings); }

Result<Broadcaster> Broadcaster::open(Endpoint* shared, const Settings* settings) {
  if (settings == nullptr && !process_settings()) return fail(process_settings());
  auto impl = Impl::open(settings != nullptr ? *settings : *process_settings(), shared);
  if (!impl) return fail(impl);
  return Broadcaster(std::move(*impl));
}

Broadcaster::Broadcaster(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Broadcaster::Broadcaster(Broadcaster&& other) noexcept = default;

Broadcaster& Broadcaster::operator=(Broadcaster&& other) noexcept {
  const Broadcaster old(std::exchange(impl_, std::move(other.impl_)));
  return *this;
}

Broadcaster::~Broadcaster() {
  if (impl_ && impl_->belongs_to_parent()) std::ignore = impl_.release();
}

const Address& Broadcaster::address() const noexcept { return impl_->address(); }

Result<BroadcastGroup> Broadcaster::join(const GroupOptions& options) {
  const auto group = impl_->join(options);
  if (!group) return fail(group);
  return BroadcastGroup(*group);
}

bool Broadcaster::drained() noexcept { return impl_->drained(); }
int Broadcaster::wait_descriptor() const noexcept { return impl_->wait_descriptor(); }
Statistics Broadcaster::statistics() const { return impl_->statistics(); }

std::uint64_t broadcast_node(const Settings& settings) { return node_identity(settings); }

}  // namespace weft
