#include "tools/weft/status/wait_graph.hpp"

#include <algorithm>

namespace weft::tool::status {

WaitGraph::WaitGraph(const Snapshot& snapshot) : snapshot_(snapshot) {
  for (const auto& [rank, process] : snapshot.processes) {
    Wait wait = process.is_waiting() ? wait_of(rank, process) : Wait{};
    for (const Rank awaited : wait.on) waiters_[awaited].push_back(rank);
    if (!wait.on.empty()) waits_[rank] = std::move(wait);
  }
}

WaitGraph::Wait WaitGraph::wait_of(Rank rank, const Process& process) const {
  Wait wait;
  for (const auto& [id, own] : process.communicators) {
    if (own.collective.empty() || !wait.on.empty()) continue;
    wait.collective = own.collective + " on " + own.name;
    for (const auto& [other, state] : snapshot_.processes) {
      const auto theirs = state.communicators.find(id);
      if (theirs != state.communicators.end() && theirs->second.calls < own.calls)
        wait.on.insert(other);
    }
  }
  if (!wait.on.empty()) return wait;

  // In a blocking collective, what the program itself has posted does not matter.
  const bool is_blocked = !wait.collective.empty();
  const auto add = [&](const Message& message) {
    if (is_blocked && message.collective.empty()) return;
    wait.on.insert(message.peer);
    if (wait.collective.empty() && !message.collective.empty())
      wait.collective = message.collective + " on " + message.communicator;
  };
  std::ranges::for_each(process.receives, add);
  // A send that has been matched is only under way.
  for (const Message& send : process.sends) {
    const auto receiver = snapshot_.processes.find(send.peer);
    if (receiver == snapshot_.processes.end() ||
        std::ranges::count(receiver->second.unexpected, rank, &Message::peer) != 0)
      add(send);
  }
  if (is_blocked && wait.on.empty()) {
    for (const auto& [silent, silence] : snapshot_.silent) wait.on.insert(silent);
  }
  return wait;
}

Ranks WaitGraph::deadlocked() const {
  Ranks ranks;
  // These may yet act, and so may all that wait for them.
  std::vector<Rank> free = {unknown_rank};
  for (const auto& [rank, process] : snapshot_.processes) {
    if (waits_.contains(rank) || process.state == Process::State::finalizing) {
      ranks.insert(rank);
    } else {
      free.push_back(rank);
    }
  }
  for (const auto& [rank, silence] : snapshot_.silent) free.push_back(rank);
  free.insert(free.end(), snapshot_.unasked.begin(), snapshot_.unasked.end());
  if (free.size() > 1 || waiters_.contains(unknown_rank)) free.push_back(any_rank);
  while (!free.empty()) {
    const auto waiters = waiters_.find(free.back());
    free.pop_back();
    if (waiters == waiters_.end()) continue;
    for (const Rank waiter : waiters->second) {
      if (ranks.erase(waiter) != 0) free.push_back(waiter);
    }
  }
  return ranks;
}

std::vector<Rank> WaitGraph::deadlock() const {
  const Ranks ranks = deadlocked();
  const auto first = std::ranges::find_if(ranks, [&](Rank rank) { return waits_.contains(rank); });
  if (first == ranks.end()) return {};
  std::vector<Rank> chain = {*first};
  for (Ranks seen = {*first}; waits_.contains(chain.back());) {
    Rank next = *waits_.at(chain.back()).on.rbegin();
    if (next == any_rank)
      next = chain.back() == *ranks.rbegin() ? *ranks.begin() : *ranks.upper_bound(chain.back());
    if (!seen.insert(next).second) return {std::ranges::find(chain, next), chain.end()};
    chain.push_back(next);
  }
  return {chain.end() - 2, chain.end()};
}

Ranks WaitGraph::behind(Rank rank) const {
  Ranks ranks;
  for (std::vector<Rank> next = {rank}; !next.empty();) {
    const auto waiters = waiters_.find(next.back());
    next.pop_back();
    if (waiters == waiters_.end()) continue;
    for (const Rank waiter : waiters->second) {
      if (waiter != rank && ranks.insert(waiter).second) next.push_back(waiter);
    }
  }
  return ranks;
}

}  // namespace weft::tool::status
