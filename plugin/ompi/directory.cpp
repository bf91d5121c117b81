#include "plugin/ompi/directory.hpp"

#include <fmt/core.h>

#include <cstring>

#include "plugin/ompi/error.hpp"
#include "plugin/ompi/host/host.h"

namespace weft::ompi {
namespace {

std::string rank_of(ProcessName process) {
  const bool same_job = process >> 32 == weft_host_own_name() >> 32;
  return fmt::format("rank {}{}", static_cast<std::uint32_t>(process),
                     same_job ? "" : " of another job");
}

}  // namespace

bool Directory::publish(const Address& address) {
  Card card{address};
  const std::string& node = process_settings()->node_id;
  std::string_view(node.empty() ? weft_host_node_name() : node.c_str())
      .copy(card.host.data(), card.host.size());
  return weft_host_publish(&card, sizeof card);
}

std::string Directory::Card::node() const {
  return {host.data(), strnlen(host.data(), host.size())};
}

std::optional<Directory::Card> Directory::look_up(ProcessName process) {
  Card card;
  return weft_host_look_up(process, &card, sizeof card) ? std::optional(card) : std::nullopt;
}

PeerId Directory::find(ProcessName process) {
  const std::lock_guard asking(launcher_mutex_);
  if (const auto found = peers_.find(process); found != peers_.end()) return found->second;
  const std::optional<Card> card = look_up(process);
  if (!card) {
    refuse(
        fmt::format("cannot reach {}: the launcher has no Weft address of it. Start all ranks on "
                    "the native route, with one release of Weft",
                    rank_of(process)));
  }
  const Result<PeerId> peer = addresses_.insert(card->address);
  if (!peer) refuse(fmt::format("cannot reach {}: {}", rank_of(process), peer.error().message));
  const std::lock_guard lock(mutex_);
  const auto host = hosts_.insert(card->node());
  entries_.resize(*peer + 1);
  entries_[*peer] = {process, &*host.first};
  return peers_[process] = *peer;
}

void Directory::refuse(const std::string& text) {
  log_line(LogLevel::error, text);
  throw MpiError{error_code(text)};
}

std::string Directory::describe(PeerId peer) const {
  const std::lock_guard lock(mutex_);
  if (peer >= entries_.size() || entries_[peer].host == nullptr) return {};
  return fmt::format("{} on {}", rank_of(entries_[peer].process), *entries_[peer].host);
}

int Directory::error_code(const std::string& text) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = error_codes_.try_emplace(text);
  if (is_new) entry->second = weft_host_add_error(("weft: " + text).c_str());
  return entry->second;
}

}  // namespace weft::ompi
