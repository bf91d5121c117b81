#include "core/bcast/links.hpp"

#include <utility>

#include "core/base/error.hpp"

namespace weft::bcast {

static_assert(max_packet_size <= msg::Sideband::max_size);

Result<std::unique_ptr<Links>> Links::open(const Settings& settings, Endpoint* shared) {
  std::unique_ptr<Links> links(new Links);
  if (shared == nullptr) {
    // Only the groups can tell a failure from the normal end of a neighbour.
    auto own = Endpoint::open(
        {.addresses = &links->addresses_, .settings = &settings, .report_lost_peers = false});
    if (!own) return fail(own);
    shared = &links->own_.emplace(std::move(*own));
  }
  const auto sideband = msg::open_sideband(shared->impl());
  if (!sideband) return fail(sideband);
  links->endpoint_ = shared;
  links->sideband_ = *sideband;
  return links;
}

void Links::watch(const lane::EndpointAddress& peer) {
  msg::with_lock_of(endpoint_->impl(), [&] { sideband_->watch(peer); });
}

const std::string* Links::failure(std::uint64_t endpoint) const {
  const auto found = failures_.find(endpoint);
  return found == failures_.end() ? nullptr : &found->second;
}

void Links::send(const lane::EndpointAddress& peer, const Envelope& envelope,
                 const Packet& packet) {
  const auto header = encode_header(envelope, packet);
  msg::with_lock_of(endpoint_->impl(), [&] { sideband_->send(peer, header, packet.payload); });
}

bool Links::poll(Listener& listener) {
  if (own_) own_->poll({});
  msg::Sideband::News news = sideband_->take_news();
  for (const std::vector<std::byte>& message : news.messages) listener.on_message(message);
  for (auto& [endpoint, cause] : news.lost) {
    if (failures_.try_emplace(endpoint, std::move(cause)).second) listener.on_failure(endpoint);
  }
  return !news.messages.empty() || !news.lost.empty();
}

}  // namespace weft::bcast
