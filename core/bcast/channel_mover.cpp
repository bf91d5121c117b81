#include "core/bcast/channel_mover.hpp"

#include "core/base/log.hpp"
#include "core/topo/choice.hpp"

namespace weft::bcast {
namespace {

/// IPoIB takes a few seconds to follow a port that has come back.
constexpr unsigned move_attempts = 150;
constexpr auto pause_between_moves = std::chrono::milliseconds(200);

}  // namespace

Result<GroupEndpoint> GroupEndpoint::open(const DatagramOptions& options, in_addr address) {
  auto endpoint = DatagramEndpoint::open(options);
  if (!endpoint) return fail(endpoint);
  const auto group = endpoint->join(address);
  if (!group) return fail(group);
  return GroupEndpoint{std::move(*endpoint), *group};
}

ChannelMover::ChannelMover(const DatagramOptions& options, in_addr address,
                           const DatagramEndpoint& first, std::function<void()> on_ready)
    : options_(options),
      address_(address),
      port_(first.statistics().port),
      least_size_(first.max_size()),
      on_ready_(std::move(on_ready)) {}

ChannelMover::~ChannelMover() {
  subscriptions_.clear();
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Result<> ChannelMover::start() {
  for (const auto& device : topo::devices_of_rails(*options_.settings)) {
    auto subscription = device->subscribe(std::bind_front(&ChannelMover::on_event, this));
    if (!subscription) return fail(subscription);
    subscriptions_.push_back(std::move(*subscription));
  }
  return {};
}

// The new thread inherits the service thread's mask, which blocks all signals.
void ChannelMover::on_event(const verbs::AsyncEvent& event) {
  if (event.type != IBV_EVENT_PORT_ERR && event.type != IBV_EVENT_PORT_ACTIVE &&
      event.type != IBV_EVENT_DEVICE_FATAL && event.type != IBV_EVENT_CQ_ERR) {
    return;
  }
  const std::lock_guard lock(mutex_);
  attempts_left_ = move_attempts;
  queues_failed_ |= event.type == IBV_EVENT_CQ_ERR;
  changed_.notify_one();
  try {
    if (!thread_.joinable()) thread_ = std::thread(&ChannelMover::run, this);
  } catch (const std::system_error& error) {
    fall_back(
        "bcast_move",
        fmt::format("multicast cannot move to another port: {}; see `ulimit -u`", error.what()));
  }
}

void ChannelMover::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock,
                  [&] { return stopping_ || (!is_ready_ && (spare_ || attempts_left_ != 0)); });
    if (stopping_) return;
    std::optional<GroupEndpoint> old = std::exchange(spare_, std::nullopt);
    const unsigned attempts = std::exchange(attempts_left_, 0);
    const bool queues_failed = std::exchange(queues_failed_, false);
    lock.unlock();
    old.reset();
    const bool is_settled = attempts == 0 || try_to_move(queues_failed, attempts == 1);
    lock.lock();
    if (is_settled) continue;
    changed_.wait_for(lock, pause_between_moves, [&] { return stopping_ || attempts_left_ != 0; });
    attempts_left_ = std::max(attempts_left_, attempts - 1);
    queues_failed_ |= queues_failed;
  }
}

bool ChannelMover::try_to_move(bool even_to_same_port, bool is_last_try) {
  const auto best = topo::choose_port(*options_.settings);
  if (!best || (best->name() == port_ && !even_to_same_port)) return true;
  auto next = GroupEndpoint::open(options_, address_);
  if (next && next->endpoint.max_size() < least_size_) {
    next = fail(Status::unsupported, "its MTU is smaller than that of {}", port_);
  }
  if (!next) {
    const bool gives_up = is_last_try || next.error().status == Status::unsupported;
    const std::string text =
        fmt::format("multicast cannot move to {}: {}", best->name(), next.error().message);
    gives_up ? fall_back("bcast_move", text) : log(LogLevel::info, "{}", text);
    return gives_up;
  }
  port_ = next->endpoint.statistics().port;
  log(LogLevel::info, "multicast moves to {}", port_);
  const std::lock_guard lock(mutex_);
  spare_ = std::move(*next);
  is_ready_ = true;
  on_ready_();
  return true;
}

void ChannelMover::exchange(GroupEndpoint& old) {
  const std::lock_guard lock(mutex_);
  std::swap(old, spare_.value());
  is_ready_ = false;
  changed_.notify_one();
}

}  // namespace weft::bcast
