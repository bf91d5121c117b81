#include "core/bcast/links.hpp"

#include <algorithm>
#include <utility>

#include "core/base/error.hpp"
#include "core/lane/address.hpp"

namespace weft::bcast {
namespace {

constexpr std::size_t posted_receives = 32;

}  // namespace

Result<std::unique_ptr<Links>> Links::open(const Settings& settings) {
  std::unique_ptr<Links> links(new Links);
  // A neighbour that is done closes its endpoint while it is still being watched.
  auto endpoint = Endpoint::open(
      {.addresses = &links->addresses_, .settings = &settings, .report_lost_peers = false});
  if (!endpoint) return fail(endpoint);
  links->endpoint_ = std::move(*endpoint);
  for (std::size_t i = 0; i < posted_receives; ++i) {
    links->waiting_.push_back(&links->take_buffer(Buffer::Use::receive, any_peer, max_packet_size));
  }
  links->start_waiting();
  return links;
}

Result<PeerId> Links::add_peer(const Address& address) {
  const auto decoded = lane::decode(address);
  if (!decoded) return fail(decoded);
  if (const auto known = peers_.find(decoded->endpoint); known != peers_.end())
    return known->second;
  auto peer = addresses_.insert(address);
  if (!peer) return peer;
  peers_.emplace(decoded->endpoint, *peer);
  waiting_.push_back(&take_buffer(Buffer::Use::watch, *peer, 0));
  start_waiting();
  return peer;
}

void Links::send(PeerId peer, const Envelope& envelope, const Packet& packet) {
  if (has_failed(peer)) return;
  Buffer& buffer = take_buffer(Buffer::Use::send, peer, header_size + packet.payload.size());
  std::ranges::copy(packet.payload, store(buffer.bytes.data(), encode_header(envelope, packet)));
  ++sends_;
  waiting_.push_back(&buffer);
  start_waiting();
}

bool Links::poll(Listener& listener) {
  std::array<Completion, posted_receives> completions;
  const std::size_t count = endpoint_->poll(completions);
  for (const Completion& completion : std::span(completions).first(count)) {
    Buffer& buffer = *static_cast<Buffer*>(completion.context);
    if (buffer.use == Buffer::Use::receive && completion.status == Status::ok) {
      listener.on_message({buffer.bytes.data(), completion.length});
    }
    finish(buffer, completion.status);
  }
  start_waiting();
  // A peer's last words count: it may have said that it needs nothing more.
  if (count > 0) return true;
  const std::vector<PeerId> failed = std::exchange(newly_failed_, {});
  for (const PeerId peer : failed) listener.on_failure(peer);
  return !failed.empty();
}

Links::Buffer& Links::take_buffer(Buffer::Use use, PeerId peer, std::size_t size) {
  if (free_.empty()) free_.push_back(&buffers_.emplace_back());
  Buffer& buffer = *free_.back();
  free_.pop_back();
  buffer.use = use;
  buffer.peer = peer;
  buffer.size = size;
  return buffer;
}

void Links::start_waiting() {
  while (!waiting_.empty()) {
    Buffer& buffer = *waiting_.front();
    const Status status = start(buffer);
    if (status == Status::again || status == Status::no_resources) return;
    waiting_.pop_front();
    if (status != Status::ok) finish(buffer, status);
    if (status != Status::ok && buffer.use == Buffer::Use::receive) return;
  }
}

Status Links::start(Buffer& buffer) {
  const std::array segments = {iovec{buffer.bytes.data(), buffer.size}};
  if (buffer.use == Buffer::Use::send) {
    return endpoint_->send({.peer = buffer.peer, .segments = segments, .context = &buffer});
  }
  // Nobody sends tagged messages, so a tagged receive ends only when its peer fails.
  const Flags flags = buffer.use == Buffer::Use::watch ? Flags::tagged : Flags::none;
  return endpoint_->receive({.peer = buffer.peer,
                             .segments = segments,
                             .context = &buffer,
                             .flags = flags | Flags::report});
}

void Links::finish(Buffer& buffer, Status status) {
  if (buffer.use == Buffer::Use::receive) return waiting_.push_front(&buffer);
  if (buffer.use == Buffer::Use::send) --sends_;
  if (status != Status::ok && failed_.insert(buffer.peer).second)
    newly_failed_.push_back(buffer.peer);
  free_.push_back(&buffer);
}

}  // namespace weft::bcast
