#pragma once

#include <cstdint>
#include <functional>

#include "core/base/clock.hpp"
#include "weft/error.hpp"

// The process's one service thread. It starts with the first Watch, blocks all signals and
// sleeps until a descriptor is readable or a deadline passes. Callbacks run one at a time and
// must not block for long. A forked child starts with no thread and no watches.
namespace weft::service {

/// Calls back on the service thread, for as long as it lives.
class Watch {
 public:
  enum class Trigger : std::uint8_t {
    level,  ///< Whenever the descriptor is readable; the callback must drain it.
    edge,   ///< Once each time something arrives.
  };

  Watch() = default;
  /// `descriptor` may be -1 for a watch that only has deadlines. It must outlive the watch.
  Watch(int descriptor, std::function<void()> callback, Trigger trigger = Trigger::level);
  Watch(Watch&& other) noexcept;
  Watch& operator=(Watch&& other) noexcept;
  /// Waits for a running callback, unless called from it.
  ~Watch();
  /// The same, but leaves the object alone, since a running callback may be using it.
  void stop() const;

  /// An error if the thread could not start or the descriptor cannot be watched.
  const Result<>& started() const { return started_; }

  /// Also calls back once at `time`, replacing any earlier deadline. Safe on any thread.
  void wake_at(Time time) const;
  /// The same, but pays a system call so that the thread does not wake at the earlier deadline.
  void sleep_until(Time time) const;

 private:
  std::uint64_t id_ = 0;
  Result<> started_;
};

/// Whether the caller is the service thread.
bool is_this_thread();

/// Grows by one in each forked child. An object made under another value is the parent's and
/// must not be torn down.
std::uint64_t process_generation();

}  // namespace weft::service
