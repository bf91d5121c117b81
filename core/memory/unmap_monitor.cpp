#include "core/memory/unmap_monitor.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <cerrno>
#include <cstring>
#include <limits>
#include <memory>

#include "core/base/background_thread.hpp"
#include "core/verbs/handle.hpp"

namespace weft::memory {
namespace {

Descriptor open_userfaultfd() {
  constexpr int flags = O_CLOEXEC | O_NONBLOCK;
  // The user-mode flag spares the need for privilege, but kernels before 5.11 refuse it.
  long descriptor = ::syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY);
  if (descriptor < 0 && errno == EINVAL) descriptor = ::syscall(SYS_userfaultfd, flags);
  return Descriptor(static_cast<int>(descriptor));
}

// Before 5.15 the kernel kept a flag, not a count, of changes in flight. Of two threads that
// unmapped at once, the first cleared it for both, and settle() would succeed too early.
Result<> check_kernel_counts_changes() {
  utsname system = {};
  ::uname(&system);
  if (::strverscmp(system.release, "5.15") >= 0) return {};
  return fail(Status::unsupported,
              "under Linux {} a cached registration could go stale when two threads unmap at once",
              std::string_view(system.release));
}

AddressRange range_changed_by(const uffd_msg& event) {
  if (event.event == UFFD_EVENT_REMAP) {
    return {event.arg.remap.from, event.arg.remap.from + event.arg.remap.len};
  }
  return {event.arg.remove.start, event.arg.remove.end};
}

}  // namespace

Result<UnmapMonitor*> UnmapMonitor::of_process() {
  static std::mutex mutex;
  static UnmapMonitor* running = nullptr;
  // A child that kept the descriptor could hold up its parent's munmap for ever.
  [[maybe_unused]] static const int handles_fork =
      ::pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                       [] {
                         if (running != nullptr)
                           std::exchange(running, nullptr)->events_ = Descriptor();
                         mutex.unlock();
                       });

  const std::lock_guard lock(mutex);
  if (running == nullptr) {
    auto monitor = std::make_unique<UnmapMonitor>();
    if (auto started = monitor->start(); !started) {
      monitor->events_ = Descriptor();  // Else unmapping the probe would wait for a reader.
      return fail(started);
    }
    running = monitor.release();
  }
  return running;
}

Result<> UnmapMonitor::start() {
  if (auto counts = check_kernel_counts_changes(); !counts) return counts;
  events_ = open_userfaultfd();
  if (!events_) return fail_errno(errno, "userfaultfd is not available");
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP |
                             UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
  if (::ioctl(events_.get(), UFFDIO_API, &api) != 0) {
    return fail_errno(errno, "userfaultfd has no write-protect mode");
  }
  signal_ = Descriptor(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!signal_) return fail_errno(errno, "no descriptor for the unmap monitor");

  const std::size_t page = ::getpagesize();
  if (auto mapped = verbs::move_into(probe_, Mapping::anonymous(page)); !mapped) return mapped;
  const auto probe = reinterpret_cast<std::uintptr_t>(probe_.data());
  if (::access("/proc/self/maps", R_OK) != 0) {
    return fail(Status::unsupported, "/proc/self/maps cannot be read");
  }
  if (!watch({probe, probe + page}) || !settle()) {
    return fail_errno(errno, "userfaultfd cannot watch memory");
  }

  const auto thread = start_background_thread(
      "weft-unmap",
      [](void* monitor) -> void* {
        static_cast<UnmapMonitor*>(monitor)->read_events();
        return nullptr;
      },
      this);
  if (!thread) return fail(thread);
  ::madvise(probe_.data(), page, MADV_DONTNEED);  // The first event, for read_events to learn from.
  return {};
}

bool UnmapMonitor::watch(AddressRange pages) const {
  uffdio_register request{.range = {pages.begin, pages.size()}, .mode = UFFDIO_REGISTER_MODE_WP};
  return ::ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

// The probe is a page of our own: on the application's pages the call would split huge pages and
// flush TLBs, and kernels before 5.19 could then copy a pinned page at its next write.
int UnmapMonitor::ask_kernel(std::size_t probe_size) const {
  uffdio_writeprotect request{
      .range = {reinterpret_cast<std::uintptr_t>(probe_.data()), probe_size},
      .mode = UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
  return ::ioctl(events_.get(), UFFDIO_WRITEPROTECT, &request) == 0 ? 0 : errno;
}

bool UnmapMonitor::settle() const {
  const bool is_quick = checks_changes_first_.load(std::memory_order_relaxed);
  for (int attempts = 16; attempts > 0; --attempts) {
    const int error = ask_kernel(is_quick ? 0 : probe_.size());
    if (error != EAGAIN) return error == (is_quick ? EINVAL : 0);
    ::sched_yield();
  }
  return false;
}

std::optional<AddressRange> UnmapMonitor::next_change(std::uint64_t& cursor) {
  const std::lock_guard lock(mutex_);
  if (cursor == change_count_) return std::nullopt;
  if (change_count_ - cursor <= changes_.size()) return changes_[cursor++ % changes_.size()];
  cursor = change_count_;
  return AddressRange{0, std::numeric_limits<std::uintptr_t>::max()};
}

Descriptor UnmapMonitor::change_signal() const {
  return Descriptor(::fcntl(signal_.get(), F_DUPFD_CLOEXEC, 0));
}

// Ends only if the host program closes the descriptor; settle() then fails for good.
//
// Kernels so far look for changes in flight before they refuse an empty range, which takes less
// than half the time of a valid one. That is no promise, so it is tried while the first event
// waits.
void UnmapMonitor::read_events() {
  pollfd readable{.fd = events_.get(), .events = POLLIN};
  for (;;) {
    if (::poll(&readable, 1, -1) < 0) continue;
    if (readable.revents != POLLIN) return checks_changes_first_.store(false);
    if (change_count_ == 0) checks_changes_first_.store(ask_kernel(0) == EAGAIN);
    {
      const std::lock_guard lock(mutex_);
      uffd_msg event;
      if (::read(events_.get(), &event, sizeof event) != sizeof event) continue;
      changes_[change_count_++ % changes_.size()] = range_changed_by(event);
    }
    ::eventfd_write(signal_.get(), 1);
  }
}

}  // namespace weft::memory
