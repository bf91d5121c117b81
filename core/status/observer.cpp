#include "core/status/observer.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>

#include "core/base/identity.hpp"
#include "core/status/task_state.hpp"

namespace weft::status {
namespace {

using Json = nlohmann::json;

constexpr Duration window = std::chrono::milliseconds(100);
/// A rank that has not polled for this long is computing.
constexpr Duration longest_pause = std::chrono::milliseconds(300);
constexpr Duration longest_nap = std::chrono::seconds(2);
/// Of each kind. A sample looks at as many slots.
constexpr std::size_t most_listed = 64;

Duration read_clock(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

WaitMeter::Usage own_usage(const WaitMeter::Usage& before) {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return {read_clock(CLOCK_THREAD_CPUTIME_ID), usage.ru_nvcsw, usage.ru_nivcsw,
          usage.ru_nivcsw != before.preemptions ? time_in_run_queue() : before.queued};
}

std::uint64_t in_microseconds(Duration time) { return time / std::chrono::microseconds(1); }
double in_seconds(Duration time) {
  return static_cast<double>(time / std::chrono::milliseconds(1)) / 1000;
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

}  // namespace

void Observer::on_poll(Time now, std::uint64_t fruitless_polls) {
  if (!meter_.on_poll(now, fruitless_polls)) return;
  const auto [waited, computed] = meter_.sample(own_usage(meter_.usage()));
  in_window_ = {in_window_.waited + waited, in_window_.computed + computed};
  blame(waited);
  if (now - window_start_ >= window) end_window(now);
}

// The time is shared among all that the application may be waiting for.
void Observer::blame(Duration waited) {
  WaitStatistics& waits = worker_.counts().waits;
  waits.waited_us += in_microseconds(waited);
  if (const auto rank = view_ != nullptr ? view_->collectives().awaited : std::nullopt) {
    waits.for_rank_us[*rank] += in_microseconds(waited);
    return;
  }
  awaited_.clear();
  worker_.inbox().for_each_posted(
      [&](const msg::Posted& receive) { awaited_.push_back(receive.pattern.source); }, most_listed);
  worker_.outbox().for_each_pending(
      [&](const protocol::Outgoing& transfer) { awaited_.push_back(transfer.peer); }, most_listed);
  std::erase(awaited_, nullptr);
  for (peer::Peer* peer : awaited_) peer->waited += waited / std::ssize(awaited_);
}

// One that only naps between fruitless polls is waiting too.
void Observer::end_window(Time now) {
  const auto [waited, computed] = std::exchange(in_window_, {});
  const Duration length = now - std::exchange(window_start_, now);
  const std::uint64_t before = std::exchange(activity_, activity());
  const bool naps = before == activity_ && length < longest_nap && 10 * computed < length;
  mostly_polls_ = 2 * waited > length || naps;
  if (before != activity_ || !mostly_polls_) quiet_since_ = now;
  probe_ = worker_.inbox().take_miss();
  poller_ = ::gettid();
  ::pthread_getcpuclockid(::pthread_self(), &poller_clock_);
}

bool Observer::lacks_processor() const {
  return state_of_task(poller_) == 'R' &&
         read_clock(poller_clock_) - meter_.usage().processor_time < window / 10;
}

std::uint64_t Observer::activity() {
  const msg::Matcher& matcher = worker_.inbox().tagged();
  std::uint64_t sum = matcher.posted_ever() + matcher.unexpected_count() +
                      worker_.counts().zero_copy_bytes +
                      (view_ != nullptr ? view_->collectives().calls : 0);
  for (const auto& peer : worker_.transport().peers().all())
    sum += peer->sent.messages + peer->sent.bytes;
  return sum;
}

OpenStatistics Observer::statistics(Time now) {
  worker_.counts().waits.elapsed_us = in_microseconds(now - start_);
  return {worker_.statistics(), worker_.rails()};
}

Json Observer::describe(Time now) {
  const std::string& node = process_settings()->node_id;
  Json json = {{"endpoint", endpoint_text(worker_.transport().address().endpoint)},
               {"rank", or_null(job_rank())},
               {"node", node.empty() ? host_name() : node},
               {"pid", ::getpid()},
               {"route", view_ != nullptr ? "native" : "provider"}};
  describe_state(json, now);
  describe_operations(json);
  describe_links(json);
  return json;
}

void Observer::describe_state(Json& json, Time now) {
  const Duration pause = now - meter_.last_poll();
  const bool polls = mostly_polls_ && (pause < longest_pause || lacks_processor());
  json["state"] = view_ != nullptr && view_->is_finalizing() ? "finalizing"
                  : polls                                    ? "in_mpi"
                                                             : "computing";
  json["seconds"] = in_seconds(!polls                    ? pause
                               : activity() == activity_ ? now - quiet_since_
                                                         : Duration{});
  Json& communicators = json["communicators"] = Json::array();
  if (view_ == nullptr) return;
  for (const JobView::Communicator& each : view_->communicators()) {
    communicators.push_back({{"context", each.context},
                             {"id", each.id},
                             {"name", each.name},
                             {"calls", each.calls},
                             {"collective", each.collective},
                             {"pending", each.pending}});
  }
}

Json Observer::describe_message(std::uint64_t peer, std::uint64_t tag, std::uint64_t ignore) const {
  Json json = {{"peer", peer != 0 ? Json(endpoint_text(peer)) : Json()}};
  if (view_ == nullptr) {
    json.update({{"bits", fmt::format("{:#x}", tag & ~ignore)},
                 {"ignored_bits", fmt::format("{:#x}", ignore)}});
  } else {
    const JobView::Tag meaning = view_->explain(tag, ignore);
    json.update({{"context", meaning.context},
                 {"tag", or_null(meaning.tag)},
                 {"collective", meaning.collective}});
  }
  return json;
}

void Observer::describe_operations(Json& json) {
  std::vector<const msg::Posted*> posted;
  worker_.inbox().for_each_posted([&](const msg::Posted& receive) { posted.push_back(&receive); });
  const auto oldest = std::span(posted).first(std::min(posted.size(), most_listed));
  std::ranges::partial_sort(posted, posted.begin() + std::ssize(oldest), {}, &msg::Posted::order);
  Json& receives = json["receives"] = Json::array();
  for (const msg::Posted* receive : oldest) {
    const auto& [source, tag, ignore] = receive->pattern;
    receives.emplace_back(describe_message(source != nullptr ? source->address.endpoint : 0, tag,
                                           ignore))["bytes"] = receive->sink.size();
  }
  if (probe_)
    receives.emplace_back(describe_message(probe_->source, probe_->tag, probe_->ignore))["probe"] =
        true;

  std::size_t send_count = 0;
  Json& sends = json["sends"] = Json::array();
  worker_.outbox().for_each_pending([&](const protocol::Outgoing& send) {
    if (send.operation != Operation::tagged_send || ++send_count > most_listed) return;
    sends.push_back(describe_message(send.peer->address.endpoint, send.head.envelope.tag, 0));
  });

  const msg::Matcher& matcher = worker_.inbox().tagged();
  Json& unexpected = json["unexpected"] = Json::array();
  for (const msg::Unexpected& message : matcher.unexpected()) {
    if (unexpected.size() == most_listed) break;
    unexpected.emplace_back(describe_message(message.sender->address.endpoint, message.tag,
                                             0))["bytes"] = message.length;
  }
  json["counts"] = {{"receives", posted.size() + (probe_ ? 1 : 0)},
                    {"sends", send_count},
                    {"unexpected", matcher.unexpected_count()}};
}

void Observer::describe_links(Json& json) {
  const Statistics statistics = worker_.statistics();
  json["retransmits"] = statistics.retransmits;
  for (const Lane lane : all_lanes) {
    json["lanes"][std::string(to_string(lane))] = {{"messages", statistics.lane(lane).messages},
                                                   {"bytes", statistics.lane(lane).bytes}};
  }
  Json& rails = json["rails"] = Json::array();
  for (const RailStatistics& rail : worker_.rails().rails)
    rails.push_back({{"port", rail.port}, {"role", to_string(rail.role)}});
}

}  // namespace weft::status
