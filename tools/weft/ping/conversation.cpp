#include "tools/weft/ping/conversation.hpp"

#include <poll.h>

namespace weft::tool {

using cm::EventKind;

Conversation::Conversation(const Options& options)
    : options_(options), channel_(must(cm::Channel::open(options.channel))) {}

Link& Conversation::add_link(cm::Id id) {
  Link& link = links_.emplace_back(std::move(id), options_.self_managed, options_.depth);
  if (first_ == nullptr) first_ = &link;
  link.id().set_context(&link);
  if (link.id().type() == cm::QpType::ud) link.activate();
  return link;
}

void Conversation::note(const cm::Event& event) {
  if (event.error.status != Status::ok) stop(event.error.status, "{}", event.error.message);
  if (event.kind == EventKind::established) ++established_;
  if (event.kind == EventKind::disconnected) ++disconnected_;
  if (event.kind == EventKind::multicast_joined) first().aim(event);
}

void Conversation::take_events() {
  while (const auto event = channel_.poll()) note(*event);
}

cm::Event Conversation::next_event() {
  // A little longer than the channel itself waits, since its error says more.
  const auto limit = options_.channel.timeout + std::chrono::seconds(2);
  auto event = channel_.wait(limit);
  if (!event)
    stop(Status::timed_out, "the peer has been silent for {:.0f} s", Seconds(limit).count());
  note(*event);
  return std::move(*event);
}

std::vector<std::byte> Conversation::dial(const cm::Address& server, std::uint64_t count,
                                          const Prepare& prepare) {
  std::deque<cm::Id> resolving;
  while (resolving.size() < count) {
    cm::Id& id = resolving.emplace_back(must(channel_.create_id(options_.id)));
    id.set_context(&id);
    must(id.resolve(server));
  }
  std::vector<std::byte> first_reply;
  while (established_ < count) {
    cm::Event event = next_event();
    if (event.kind == EventKind::address_resolved) {
      Link& link = add_link(std::move(*static_cast<cm::Id*>(event.context)));
      must(link.id().connect(link.offer(prepare(link, event))));
      continue;
    }
    if (disconnected_ != 0) stop(Status::peer_failed, "the server hung up during set-up");
    Link& link = *static_cast<Link*>(event.context);
    if (&link == &first()) first_reply = event.private_data;
    if (event.kind == EventKind::connect_response) {
      link.activate();
      must(link.id().establish());
      ++established_;
    } else if (link.id().type() == cm::QpType::ud) {
      link.aim(event);
    }
  }
  return first_reply;
}

cm::Address Conversation::listen(const cm::Address& local) {
  listener_ = must(channel_.create_id(options_.id));
  must(listener_.bind(local));
  must(listener_.listen());
  return listener_.local_address();
}

void Conversation::answer(const std::uint64_t& expected, const Prepare& prepare) {
  pollfd readable = {channel_.descriptor(), POLLIN, 0};
  ::poll(&readable, 1, -1);
  // A connection whose RTU was lost may end without ever counting as established.
  while (established_ < expected && disconnected_ == 0) {
    cm::Event event = next_event();
    if (event.kind != EventKind::connect_request) continue;
    Link& link = add_link(std::move(event.request));
    const auto reply = prepare(link, event);
    const bool is_datagram = link.id().type() == cm::QpType::ud;
    if (!is_datagram) link.activate();
    must(link.id().accept(link.offer(reply)));
    if (is_datagram) ++established_;
  }
}

void Conversation::hang_up() {
  if (first().id().type() == cm::QpType::ud) return;
  for (Link& link : links_) must(link.id().disconnect());
  // The test is over, so a lost last answer is no failure.
  while (disconnected_ < links_.size()) {
    const auto event = channel_.wait(std::chrono::seconds(2));
    if (!event) return;
    note(*event);
  }
}

void Conversation::await_hang_up() {
  while (disconnected_ < links_.size()) next_event();
}

std::optional<ibv_wc> Conversation::await(std::optional<ibv_wc> (Link::*poll)(), Seconds limit) {
  const auto start = TestClock::now();
  for (;;) {
    const bool peer_had_left = disconnected_ != 0;
    if (const auto completion = (first().*poll)()) {
      if (completion->status == IBV_WC_SUCCESS) return completion;
      stop(Status::device_error, "a transfer failed: {}; do both sides have the same --size?",
           ibv_wc_status_str(completion->status));
    }
    const Seconds idle = TestClock::now() - start;
    if (peer_had_left || idle > limit) return std::nullopt;
    // Not at once, to keep the channel out of the measured round trips.
    if (idle > std::chrono::milliseconds(1)) take_events();
    rest_after(idle);
  }
}

std::optional<ibv_wc> Conversation::receive(Seconds limit) {
  return await(&Link::poll_receive, limit);
}

std::optional<ibv_wc> Conversation::receive_unless_left() {
  const auto arrival = receive(timeout());
  if (arrival || disconnected_ != 0) return arrival;
  stop(Status::timed_out, "nothing has arrived for {} s", timeout().count());
}

ibv_wc Conversation::receive() {
  if (const auto arrival = receive_unless_left()) return *arrival;
  stop(Status::peer_failed, "the peer hung up in the middle of an exchange");
}

void Conversation::await_send() {
  // A peer may hang up as soon as it has the message, before the acknowledgement is here.
  if (await(&Link::poll_send, timeout()) || disconnected_ != 0) return;
  stop(Status::timed_out, "a transfer has not completed in {} s", timeout().count());
}

void Conversation::send(std::span<std::byte> data, std::optional<std::uint32_t> immediate) {
  first().post_send(data, immediate);
  await_send();
}

void Conversation::rdma(ibv_wr_opcode opcode, std::span<std::byte> data,
                        const RemoteRange& remote) {
  first().post_rdma(opcode, data, remote);
  await_send();
}

void Conversation::require_fit(std::uint64_t size) {
  if (first().id().type() != cm::QpType::ud || size <= first().mtu()) return;
  stop(Status::too_large, "a datagram on this port holds at most {} bytes, not {}", first().mtu(),
       size);
}

}  // namespace weft::tool
