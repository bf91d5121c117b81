#include "plugin/ofi/event_queue.hpp"

#include <cstring>

namespace weft::ofi {
namespace {

std::string event_bytes(const void* buffer, std::size_t size) {
  return {static_cast<const char*>(buffer), size};
}

}  // namespace

EventQueue::EventQueue(Fabric& fabric, void* context)
    : fid_eq{identity<EventQueue>(FI_CLASS_EQ, context)}, fabric_(fabric) {
  static fi_ops_eq operations{.size = sizeof operations,
                              .read = call<&EventQueue::read>,
                              .readerr = call<&EventQueue::read_error>,
                              .write = call<&EventQueue::write>,
                              .sread = call<&EventQueue::read_waiting>,
                              .strerror = call<&EventQueue::explain>};
  ops = &operations;
}

bool EventQueue::is_ready() {
  const std::lock_guard lock(mutex_);
  return !events_.empty();
}

void EventQueue::announce(std::uint32_t kind, const fi_eq_entry& entry) {
  add({kind, event_bytes(&entry, sizeof entry)});
}

void EventQueue::announce_failure(const fi_eq_entry& entry, const Error& error) {
  add({.bytes = event_bytes(&entry, sizeof entry), .error = error});
}

void EventQueue::add(Event event) {
  const std::lock_guard lock(mutex_);
  events_.push_back(std::move(event));
  wake();
}

ssize_t EventQueue::take(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags) {
  const std::lock_guard lock(mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& event = events_.front();
  if (event.error) return -FI_EAVAIL;
  if (buffer == nullptr) size = 0;  // The caller wants only the kind.
  if (buffer != nullptr && size < event.bytes.size()) return -FI_ETOOSMALL;
  if (kind != nullptr) *kind = event.kind;
  const auto copied = static_cast<ssize_t>(event.bytes.copy(static_cast<char*>(buffer), size));
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return copied;
}

ssize_t EventQueue::read(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags) {
  progress();
  return take(kind, buffer, size, flags);
}

ssize_t EventQueue::read_waiting(std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
                                 std::uint64_t flags) {
  ssize_t result = -FI_EAGAIN;
  wait_until(timeout, [&] { return (result = take(kind, buffer, size, flags)) != -FI_EAGAIN; });
  return result;
}

ssize_t EventQueue::read_error(fi_eq_err_entry* entry, std::uint64_t flags) {
  const std::lock_guard lock(mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const Event& event = events_.front();
  if (!event.error) return -FI_EAGAIN;
  last_error_ = *event.error;
  std::memcpy(entry, event.bytes.data(), sizeof(fi_eq_entry));  // An error entry starts alike.
  entry->err = error_code(last_error_.status);
  entry->prov_errno = static_cast<int>(last_error_.status);
  give_no_error_data(*entry);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return sizeof *entry;
}

ssize_t EventQueue::write(std::uint32_t kind, const void* buffer, std::size_t size, std::uint64_t) {
  add({kind, event_bytes(buffer, size)});
  return static_cast<ssize_t>(size);
}

const char* EventQueue::explain(int status, const void*, char* buffer, std::size_t size) {
  const std::lock_guard lock(mutex_);
  return explain_error(last_error_, status, buffer, size);
}

const char* explain_error(const Error& last, int status, char* buffer, std::size_t size) {
  thread_local std::string text;
  const auto asked = static_cast<Status>(status);
  text = last.status == asked && !last.message.empty() ? last.message : to_string(asked);
  return copy_text(text, buffer, size);
}

}  // namespace weft::ofi
