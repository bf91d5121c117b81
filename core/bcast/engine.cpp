#include "core/bcast/engine.hpp"

#include <sys/eventfd.h>

#include <algorithm>
#include <thread>

#include "core/base/error.hpp"
#include "core/base/log.hpp"

namespace weft {
namespace {

constexpr Duration service_tick = std::chrono::milliseconds(2);
constexpr int service_rounds = 64;
constexpr unsigned served_calls_per_poll = 16;
constexpr std::size_t datagrams_at_once = 32;
/// Enough to empty a receive queue, so that nothing is asked for that is already here.
constexpr int batches_at_once = 2 * bcast::window_size / datagrams_at_once;

}  // namespace

Broadcaster::Impl::Call::Call(Impl& engine, const Group* group)
    : engine_(engine), lock_(engine.mutex_) {
  engine.caller_ = group;
  engine.now_ = Clock::now();
}

Broadcaster::Impl::Call::~Call() {
  engine_.caller_ = nullptr;
  engine_.called_ = true;
  const Time due = std::min(engine_.deadline_, engine_.now_ + service_tick);
  if (due < engine_.alarm_.load()) engine_.wake_at(due);
}

Result<std::unique_ptr<Broadcaster::Impl>> Broadcaster::Impl::open(const Settings& settings,
                                                                   Endpoint* shared) {
  Descriptor news(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!news) return fail_errno(errno, "no descriptor for broadcasts (see `ulimit -n`)");
  auto links = bcast::Links::open(settings, shared);
  if (!links) return fail(links);
  std::unique_ptr<Impl> engine(new Impl(settings, std::move(*links), std::move(news)));
  for (const service::Watch* watch : {&engine->timer_, &engine->links_watch_}) {
    if (!watch->started()) return fail(watch->started());
  }
  return engine;
}

Broadcaster::Impl::Impl(Settings settings, std::unique_ptr<bcast::Links> links, Descriptor news)
    : settings_(std::move(settings)),
      news_(std::move(news)),
      links_(std::move(links)),
      timer_(-1, [this] { serve(); }),
      links_watch_(
          links_->wait_descriptor(), [this] { serve(); }, service::Watch::Trigger::edge) {}

Broadcaster::Impl::~Impl() {
  const Time give_up = Clock::now() + settings_.peer_timeout;
  while (!drained()) {
    if (Clock::now() > give_up) {
      log(LogLevel::warning,
          "closing although not all members of a broadcast group have left; their further "
          "broadcasts will fail");
      break;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  // The watches end under the lock, so that their last callbacks cannot get it.
  const std::lock_guard lock(mutex_);
  groups_.clear();
  channels_.clear();
  links_watch_.stop();
  timer_.stop();
  record_statistics(statistics_);
}

std::size_t Broadcaster::Impl::poll(Group& group, std::span<BroadcastCompletion> out) {
  const Call call(*this, &group);
  progress();
  const std::size_t count = std::min(out.size(), group.member.completions());
  for (BroadcastCompletion& completion : out.first(count)) {
    completion = *group.member.take_completion();
    if (completion.status != Status::ok || !group.counts_calls) continue;
    if (group.member.state() == GroupState::multicast) {
      ++statistics_.bcast.multicast;
    } else if (!group.member.cause().empty()) {
      ++statistics_.bcast.fallback;
    }
  }
  return count;
}

void Broadcaster::Impl::leave(Group& group) {
  const Call call(*this, &group);
  group.member.leave();
  group.release_channel();
  schedule(group);
  progress();
}

bool Broadcaster::Impl::drained() {
  const Call call(*this, nullptr);
  progress();
  return groups_.empty() && !links_->is_sending();
}

Statistics Broadcaster::Impl::statistics() {
  const std::lock_guard lock(mutex_);
  Statistics all = links_->endpoint().statistics();
  all.bcast = statistics_.bcast;
  all.peers_failed = statistics_.peers_failed;
  all.dropped_malformed += statistics_.dropped_malformed;
  all.dropped_stranger += statistics_.dropped_stranger;
  all.dropped_version += statistics_.dropped_version;
  return all;
}

bool Broadcaster::Impl::progress() {
  bool busy = poll_channels();
  advance_scheduled();
  // Polling an idle endpoint may yield the processor, so a caller that is served mostly skips it.
  const bool served = caller_ != nullptr && caller_->member.completions() > 0;
  if (!served || ++served_calls_ % served_calls_per_poll == 0) busy |= links_->poll(*this);
  if (now_ >= deadline_) {
    deadline_ = never;
    for (const auto& [id, group] : groups_) schedule(*group);
  }
  advance_scheduled();
  std::erase_if(channels_, [](const auto& entry) { return !entry.second->is_used(); });
  return busy;
}

bool Broadcaster::Impl::poll_channels() {
  bool busy = false;
  std::array<Datagram, datagrams_at_once> datagrams;
  for (const auto& [address, channel] : channels_) {
    for (int batch = 0; batch < batches_at_once; ++batch) {
      const std::size_t count = channel->poll(datagrams);
      for (const Datagram& datagram : std::span(datagrams).first(count)) {
        dispatch(datagram.payload, true);
      }
      busy |= count > 0;
      if (count < datagrams.size()) break;
    }
  }
  return busy;
}

void Broadcaster::Impl::on_message(ByteView message) { dispatch(message, false); }

void Broadcaster::Impl::on_failure(std::uint64_t endpoint) {
  bool was_needed = false;
  for (const auto& [id, group] : groups_) {
    was_needed |= group->note_failures();
    schedule(*group);
  }
  if (!was_needed || links_->is_shared()) return;
  ++statistics_.peers_failed;
  log(LogLevel::error, "broadcast: {}", *links_->failure(endpoint));
}

void Broadcaster::Impl::dispatch(ByteView bytes, bool multicast) {
  const auto received = bcast::decode(bytes);
  if (!received) {
    ++(bcast::of_another_version(bytes) ? statistics_.dropped_version
                                        : statistics_.dropped_malformed);
    return;
  }
  const auto& [envelope, packet] = *received;
  const auto found = groups_.find(envelope.group);
  if (found == groups_.end()) {
    if (multicast) ++statistics_.dropped_stranger;
    if (!multicast) keep_for_later(bytes, packet);
    return;
  }
  Group& group = *found->second;
  const bool valid = multicast ? group.member.receive_multicast(envelope.sender, packet, now_)
                               : group.member.receive_reliable(envelope.sender, packet, now_);
  if (!valid) ++statistics_.dropped_malformed;
  schedule(group);
}

void Broadcaster::Impl::schedule(Group& group) {
  if (!std::exchange(group.awaits_advance, true)) scheduled_.push_back(&group);
}

void Broadcaster::Impl::advance_scheduled() {
  for (Group* group : scheduled_) {
    group->awaits_advance = false;
    advance(*group);
    if (!group->member.finished()) continue;
    if (caller_ == group) caller_ = nullptr;
    groups_.erase(group->id());
  }
  scheduled_.clear();
}

void Broadcaster::Impl::advance(Group& group) {
  bcast::Member& member = group.member;
  const std::size_t completions = member.completions();
  member.advance(now_);
  deadline_ = std::min(deadline_, member.deadline());

  const std::uint64_t repairs = member.recovery().repairs();
  statistics_.bcast.repairs += repairs - std::exchange(group.counted_repairs, repairs);
  if (member.recovery().repaired_in_a_row() >= 2 * bcast::window_size &&
      !std::exchange(group.warned_of_silence, true)) {
    fall_back("bcast_silent",
              "multicast has stopped arriving, so broadcasts come as repairs, which is slow; check "
              "the switches with `weft mcast`, or set FI_WEFT_BCAST=off");
  }

  const bool changed = std::exchange(group.reported_state, member.state()) != member.state();
  if (changed) report_state(group);
  if (changed && member.state() != GroupState::multicast) group.release_channel();
  if ((changed || member.completions() > completions) && &group != caller_) {
    ::eventfd_write(news_.get(), 1);
  }
}

void Broadcaster::Impl::serve() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return wake_at(Clock::now() + service_tick);
  const bool called = std::exchange(called_, false);
  for (int round = 0; round < service_rounds; ++round) {
    now_ = Clock::now();
    if (progress() || !(called || prepare_wait())) continue;
    return wake_at(std::min(deadline_, called ? now_ + service_tick : never));
  }
  wake_at(now_);
}

bool Broadcaster::Impl::prepare_wait() {
  return links_->prepare_wait() && std::ranges::all_of(channels_, [](const auto& entry) {
           return entry.second->prepare_wait();
         });
}

void Broadcaster::Impl::wake_at(Time time) {
  alarm_ = time;
  timer_.wake_at(time);
}

}  // namespace weft
