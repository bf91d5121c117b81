#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <deque>
#include <mutex>
#include <optional>

#include "core/base/descriptor.hpp"

namespace weft::soft {

/// Events behind a descriptor that is readable while there are any. One outside mutex guards it.
template <typename Event>
class EventQueue {
 public:
  /// Negative if the process has run out of descriptors.
  int descriptor() const { return descriptor_.get(); }

  void push(const Event& event) {
    if (events_.empty()) eventfd_write(descriptor(), 1);
    events_.push_back(event);
  }

  /// Waits, with `lock` released, unless the user made the descriptor non-blocking.
  std::optional<Event> pop(std::unique_lock<std::mutex>& lock) {
    while (events_.empty()) {
      if ((fcntl(descriptor(), F_GETFL) & O_NONBLOCK) != 0) {
        errno = EAGAIN;
        return std::nullopt;
      }
      pollfd readable{descriptor(), POLLIN, 0};
      lock.unlock();
      poll(&readable, 1, -1);
      lock.lock();
    }
    const Event event = events_.front();
    events_.pop_front();
    clear_if_empty();
    return event;
  }

  template <typename Predicate>
  void discard(Predicate predicate) {
    if (std::erase_if(events_, predicate) != 0) clear_if_empty();
  }

 private:
  void clear_if_empty() {
    eventfd_t count = 0;
    if (events_.empty()) eventfd_read(descriptor(), &count);
  }

  Descriptor descriptor_{eventfd(0, EFD_CLOEXEC)};
  std::deque<Event> events_;
};

}  // namespace weft::soft
