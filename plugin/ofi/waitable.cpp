#include "plugin/ofi/waitable.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <chrono>
#include <system_error>

#include "plugin/ofi/completion_queue.hpp"
#include "plugin/ofi/counter.hpp"
#include "plugin/ofi/endpoint.hpp"
#include "plugin/ofi/event_queue.hpp"
#include "plugin/ofi/wait_set.hpp"

namespace weft::ofi {

Waitable::~Waitable() = default;

int Waitable::open_wait_object(fi_wait_obj kind, fid_wait* set) {
  if (kind == FI_WAIT_NONE) return 0;
  if (kind == FI_WAIT_MUTEX_COND || kind > FI_WAIT_POLLFD) return -FI_ENOSYS;
  if (kind == FI_WAIT_SET && set == nullptr) return -FI_EINVAL;
  poller_.number = epoll_create1(EPOLL_CLOEXEC);
  bell_.number = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (poller_.number < 0 || bell_.number < 0) {
    const int code = -errno;
    report(system_failure("cannot make a wait object (see `ulimit -n`)").value());
    return code;
  }
  watch(bell_.number, EPOLL_CTL_ADD);
  kind_ = kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind;
  armed_ = true;
  if (kind == FI_WAIT_SET) {
    set_ = Use(object_of<WaitSet>(set));
    set_->watch(poller_.number, EPOLL_CTL_ADD);
    set_->add(*this);
  }
  return 0;
}

void Waitable::before_close() {
  if (!set_) return;
  set_->remove(*this);
  set_->watch(poller_.number, EPOLL_CTL_DEL);
}

void Waitable::attach(Endpoint& endpoint, Queues queues) {
  const std::lock_guard lock(sources_mutex_);
  sources_.push_back({&endpoint, queues});
  for (const int descriptor : endpoint.wait_descriptors()) watch(descriptor, EPOLL_CTL_ADD);
  wake();  // A sleeper must arm the new endpoint too.
}

void Waitable::detach(Endpoint& endpoint) {
  const std::lock_guard lock(sources_mutex_);
  std::erase_if(sources_, [&](const Source& source) { return source.endpoint == &endpoint; });
  for (const int descriptor : endpoint.wait_descriptors()) watch(descriptor, EPOLL_CTL_DEL);
}

void Waitable::progress() {
  const std::lock_guard lock(sources_mutex_);
  for (const Source& source : sources_) source.endpoint->progress(source.queues);
}

void Waitable::arm() {
  eventfd_t rings = 0;
  eventfd_read(bell_.number, &rings);
  armed_ = true;
  const std::lock_guard lock(sources_mutex_);
  for (const Source& source : sources_) source.endpoint->arm();
  wake_if_ready();
}

void Waitable::wake_if_ready() {
  if (armed_ && is_ready()) wake();
}

void Waitable::wake() {
  if (armed_ && armed_.exchange(false)) ring();
}

void Waitable::ring() const { eventfd_write(bell_.number, 1); }

int Waitable::describe_wait_object(int command, void* argument) {
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = kind_;
    return 0;
  }
  if (command != FI_GETWAIT) return -FI_ENOSYS;
  if (kind_ == FI_WAIT_FD) {
    *static_cast<int*>(argument) = poller_.number;
    return 0;
  }
  if (kind_ != FI_WAIT_POLLFD) return -FI_ENODATA;
  auto& list = *static_cast<fi_wait_pollfd*>(argument);
  list.change_index = 1;
  if (std::exchange(list.nfds, 1) == 0) return -FI_ETOOSMALL;
  *list.fd = {.fd = poller_.number, .events = POLLIN};
  return 0;
}

bool Waitable::wait_until(int timeout, const std::function<bool()>& done) {
  using std::chrono::milliseconds;
  using Clock = std::chrono::steady_clock;
  // An answer that is about to come is not worth the system calls of a sleep.
  constexpr int polls_before_sleep = 64;
  const auto deadline = Clock::now() + milliseconds(timeout);
  for (int polls = 0;;) {
    progress();
    if (done()) return true;
    const auto left = std::chrono::ceil<milliseconds>(deadline - Clock::now()).count();
    if (timeout >= 0 && left <= 0) return false;
    if (polls < polls_before_sleep) {
      ++polls;
      continue;
    }
    if (!can_sleep()) {
      sched_yield();
      continue;
    }
    arm();
    if (done()) return true;
    epoll_event event{};
    epoll_wait(poller_.number, &event, 1, timeout < 0 ? -1 : static_cast<int>(left));
  }
}

void Waitable::watch(int descriptor, int operation) const {
  epoll_event event{.events = EPOLLIN};
  if (can_sleep() && epoll_ctl(poller_.number, operation, descriptor, &event) != 0 &&
      operation == EPOLL_CTL_ADD) {
    throw std::system_error(errno, std::generic_category(), "epoll_ctl");
  }
}

Waitable* waitable_of(fid* handle) {
  switch (handle != nullptr ? handle->fclass : std::size_t{FI_CLASS_UNSPEC}) {
    case FI_CLASS_CQ:
      return &object_of<CompletionQueue>(handle);
    case FI_CLASS_CNTR:
      return &object_of<Counter>(handle);
    case FI_CLASS_EQ:
      return &object_of<EventQueue>(handle);
    case FI_CLASS_WAIT:
      return &object_of<WaitSet>(handle);
    default:
      return nullptr;
  }
}

}  // namespace weft::ofi
