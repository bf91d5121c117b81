#include "core/msg/sideband.hpp"

#include <sys/eventfd.h>

#include <utility>

#include "core/base/bytes.hpp"
#include "core/base/service_thread.hpp"
#include "core/msg/worker.hpp"

namespace weft::msg {

Sideband::Sideband(Worker& worker, Descriptor signal)
    : worker_(worker), signal_(std::move(signal)) {
  constexpr std::size_t posted_receives = 8;
  worker.completions().set_untagged_aside();
  for (std::size_t i = 0; i < posted_receives; ++i) waiting_.push_back(&buffers_.emplace_back());
}

void Sideband::send(const lane::EndpointAddress& peer, ByteView head, ByteView body) {
  if (free_.empty()) free_.push_back(&buffers_.emplace_back());
  Buffer& buffer = *free_.back();
  free_.pop_back();
  buffer.destination = peer;
  buffer.size = head.size() + body.size();
  copy_bytes(buffer.bytes.data(), head.data(), head.size());
  copy_bytes(buffer.bytes.data() + head.size(), body.data(), body.size());
  ++sends_;
  waiting_.push_back(&buffer);
  progress();
  worker_.outbox().flush();
  worker_.check_for_stranded();
}

void Sideband::watch(const lane::EndpointAddress& peer) {
  watched_.insert(peer.endpoint);
  const protocol::Partner& partner = protocol::partner(worker_.transport().peers().get(peer));
  if (partner.failed()) on_failure(partner);
}

bool Sideband::progress() {
  bool worked = false;
  start_waiting();
  for (Ring<Completion>& ended = worker_.completions().untagged(); !ended.empty(); worked = true) {
    const Completion completion = ended.pop();
    end(*static_cast<Buffer*>(completion.context), completion);
    start_waiting();
  }
  return worked;
}

void Sideband::start_waiting() {
  while (!waiting_.empty()) {
    Buffer& buffer = *waiting_.front();
    const Status status = start(buffer);
    if (status == Status::again || (status != Status::ok && !buffer.destination)) return;
    waiting_.pop_front();
    if (status != Status::ok) end(buffer, {.status = status});
  }
}

Status Sideband::start(Buffer& buffer) {
  const memory::Scatter bytes(buffer.bytes.data(), buffer.size);
  if (!buffer.destination) return worker_.inbox().post(nullptr, {.context = &buffer}, bytes);
  protocol::Partner& peer = protocol::partner(worker_.transport().peers().get(*buffer.destination));
  return peer.failed() ? Status::peer_failed
                       : worker_.eager().send(peer, {.context = &buffer}, bytes);
}

void Sideband::end(Buffer& buffer, const Completion& completion) {
  if (buffer.destination) {
    --sends_;
    return free_.push_back(&buffer);
  }
  if (completion.status == Status::ok) {
    post([&](News& news) {
      news.messages.emplace_back(buffer.bytes.begin(), buffer.bytes.begin() + completion.length);
    });
  }
  waiting_.push_front(&buffer);
}

void Sideband::on_failure(const protocol::Partner& peer) {
  if (watched_.erase(peer.address.endpoint) == 0) return;
  progress();  // A peer's last words count: it may have said that it needs nothing more.
  post([&](News& news) { news.lost.push_back({peer.address.endpoint, peer.fate.text}); });
}

void Sideband::mark_awaited() {
  for (const std::uint64_t endpoint : watched_) {
    if (peer::Peer* peer = worker_.transport().peers().find(endpoint)) peer->silence.awaited = true;
  }
}

void Sideband::post(const std::function<void(News&)>& add) {
  const std::lock_guard lock(mailbox_mutex_);
  add(mailbox_);
  has_news_.store(true, std::memory_order_relaxed);
  if (std::exchange(has_sleeper_, false)) ::eventfd_write(signal_.get(), 1);
}

Sideband::News Sideband::take_news() {
  if (!has_news_.load(std::memory_order_relaxed)) return {};
  const std::lock_guard lock(mailbox_mutex_);
  has_news_.store(false, std::memory_order_relaxed);
  return std::exchange(mailbox_, {});
}

bool Sideband::prepare_wait() {
  const std::lock_guard lock(mailbox_mutex_);
  return has_sleeper_ = !has_news_.load(std::memory_order_relaxed);
}

Result<Sideband*> open_sideband(Endpoint::Impl& endpoint) {
  Descriptor signal(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!signal) return fail_errno(errno, "cannot create an eventfd (see `ulimit -n`)");
  Sideband* opened = nullptr;
  visit(endpoint, [&](Worker& worker) {
    if (!worker.sideband())
      worker.sideband() = std::make_unique<Sideband>(worker, std::move(signal));
    opened = worker.sideband().get();
  });
  return opened;
}

void with_lock_of(Endpoint::Impl& endpoint, const std::function<void()>& body) {
  (service::is_this_thread() ? intervene : visit)(endpoint, [&](Worker&) { body(); });
}

}  // namespace weft::msg
