// How the engine makes a group.
#include <algorithm>

#include "core/base/error.hpp"
#include "core/base/identity.hpp"
#include "core/base/log.hpp"
#include "core/bcast/engine.hpp"

namespace weft {
namespace {

/// Far more than the children of all groups that can be forming at once.
constexpr std::size_t early_limit = 4096;

std::string who(const bcast::Roster& roster) {
  return fmt::format("member {} on {}", roster.position.label(), host_name());
}

}  // namespace

Result<BroadcastGroup::Impl*> Broadcaster::Impl::join(const GroupOptions& options) {
  const auto roster = bcast::Roster::make(options, address());
  if (!roster) return fail(roster);
  bcast::MemberOptions member_options{.agreement = {.probe_timeout = settings_.bcast_probe_timeout},
                                      .require_multicast = options.require_multicast};
  auto channel = prepare_vote(*roster, member_options);

  const Call call(*this, nullptr);
  if (groups_.contains(roster->id)) {
    return fail(Status::in_use, "these members already have a broadcast group with the key {}",
                options.key);
  }
  for (const lane::EndpointAddress& neighbour : roster->neighbours) links_->watch(neighbour);
  auto made = std::make_unique<Group>(*this, *links_, *roster, std::move(channel),
                                      std::move(member_options));
  Group& group = *groups_.emplace(roster->id, std::move(made)).first->second;
  group.counts_calls = options.count_calls;
  catch_up(group);
  return &group;
}

bcast::Channel::Share Broadcaster::Impl::prepare_vote(const bcast::Roster& roster,
                                                      bcast::MemberOptions& options) {
  if (!roster.position.uses_multicast()) return bcast::Channel::none();
  bcast::AgreementOptions& agreement = options.agreement;
  if (!options.require_multicast) {
    const std::lock_guard lock(mutex_);
    agreement.own.veto =
        missed_probe_;  // Otherwise every new group would wait for the probes again.
    if (!missed_probe_.empty()) return bcast::Channel::none();
  }
  const in_addr address = bcast::choose_address(settings_, roster.leaders);
  auto channel = share_channel(address);
  if (!channel) {
    agreement.own.veto = fmt::format("{}: {}", who(roster), channel.error().message);
    return bcast::Channel::none();
  }
  agreement.own.fragment_size = (*channel)->fragment_size();
  agreement.veto_if_unprobed = fmt::format(
      "{} joined the multicast group {} but no probe reached it; check multicast routing or IGMP "
      "snooping with `weft mcast`, or raise FI_WEFT_BCAST_PROBE_TIMEOUT",
      who(roster), bcast::to_string(address));
  return std::move(*channel);
}

Result<bcast::Channel::Share> Broadcaster::Impl::share_channel(in_addr address) {
  const std::lock_guard one_at_a_time(join_mutex_);
  std::unique_lock lock(mutex_);
  if (const auto found = channels_.find(address.s_addr); found != channels_.end()) {
    return found->second->share();
  }
  if (channels_.size() >= settings_.bcast_max_groups) {
    return fail(Status::no_resources,
                "the process is already in {} multicast groups; free communicators or raise "
                "FI_WEFT_BCAST_MAX_GROUPS",
                channels_.size());
  }
  lock.unlock();
  auto channel = bcast::Channel::open(settings_, address, [this] { serve(); });
  if (!channel) return fail(channel);
  lock.lock();
  return channels_.emplace(address.s_addr, std::move(*channel)).first->second->share();
}

void Broadcaster::Impl::keep_for_later(ByteView message, const bcast::Packet& packet) {
  // Any other kind can only be a straggler for a group that has ended.
  if (packet.kind != bcast::Kind::joined && packet.kind != bcast::Kind::abort) return;
  if (early_.size() == early_limit) early_.pop_front();
  early_.emplace_back(message.begin(), message.end());
}

void Broadcaster::Impl::catch_up(Group& group) {
  std::erase_if(early_, [&](const std::vector<std::byte>& message) {
    const bool for_this_group = bcast::decode(message)->envelope.group == group.id();
    if (for_this_group) dispatch(message, false);
    return for_this_group;
  });
  group.note_failures();
  schedule(group);
  advance_scheduled();
}

void Broadcaster::Impl::report_state(const Group& group) {
  const bcast::Member& member = group.member;
  if (missed_probe_.empty()) missed_probe_ = member.agreement().missed_probe();
  if (!member.position().is_top()) return;  // One voice for the whole group.
  const bcast::Tree& tree = member.position().tree();
  if (member.state() == GroupState::multicast) {
    log(LogLevel::info, "broadcasts to {} members on {} nodes use multicast", tree.size(),
        tree.node_count());
  } else if (member.state() == GroupState::tree && !member.cause().empty()) {
    fall_back("bcast", fmt::format("broadcasts do without multicast: {}", member.cause()));
  }
}

}  // namespace weft
