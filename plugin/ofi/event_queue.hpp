#pragma once

#include <deque>
#include <optional>
#include <string>

#include "plugin/ofi/fabric.hpp"
#include "plugin/ofi/waitable.hpp"

namespace weft::ofi {

/// Reports joins, address insertions and registrations, and the application's own events.
class EventQueue final : public fid_eq, public Waitable {
 public:
  using Handle = fid_eq;

  EventQueue(Fabric& fabric, void* context);

  int control(int command, void* argument) { return describe_wait_object(command, argument); }
  bool is_ready() override;

  void announce(std::uint32_t kind, const fi_eq_entry& entry);
  void announce_failure(const fi_eq_entry& entry, const Error& error);

 private:
  struct Event {
    std::uint32_t kind = 0;
    std::string bytes;
    std::optional<Error> error = {};
  };

  void add(Event event);
  ssize_t take(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags);

  ssize_t read(std::uint32_t* kind, void* buffer, std::size_t size, std::uint64_t flags);
  ssize_t read_waiting(std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
                       std::uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, std::uint64_t flags);
  ssize_t write(std::uint32_t kind, const void* buffer, std::size_t size, std::uint64_t flags);
  const char* explain(int status, const void* data, char* buffer, std::size_t size);

  Use<Fabric> fabric_;
  std::mutex mutex_;
  std::deque<Event> events_;
  Error last_error_;
};

/// The message of `last` if it has this status, or else the status in a few words.
const char* explain_error(const Error& last, int status, char* buffer, std::size_t size);

}  // namespace weft::ofi
