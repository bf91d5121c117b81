#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <limits>

// Present only in a host that runs under ThreadSanitizer.
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);

namespace weft::soft {

/// Nanoseconds on the monotonic clock.
using Nanoseconds = std::int64_t;
inline constexpr Nanoseconds forever = std::numeric_limits<Nanoseconds>::max();
inline constexpr Nanoseconds microsecond = 1000;
inline constexpr Nanoseconds millisecond = 1000 * microsecond;

Nanoseconds now();

/// Sleeps while `word`, which may be in shared memory, holds `value`, at most until `deadline`.
void wait_while(std::atomic<std::uint32_t>& word, std::uint32_t value, Nanoseconds deadline);
void wake(std::atomic<std::uint32_t>& word);
inline void increment_and_wake(std::atomic<std::uint32_t>& word) {
  ++word;
  wake(word);
}

/// A lock in shared memory that the kernel releases when its holder dies.
class RobustMutex {
 public:
  void initialise();
  /// Returns true if the previous holder died with the lock.
  bool lock();
  void unlock() { pthread_mutex_unlock(&mutex_); }
  /// Whether a living thread holds the lock. Makes no system call and writes nothing.
  bool held() const;

 private:
  pthread_mutex_t mutex_;
};

/// ThreadSanitizer sees this library's copies but not its atomics, so it is told of their order.
inline void announce_release(void* address) {
  if (__tsan_release != nullptr) __tsan_release(address);
}
inline void announce_acquire(void* address) {
  if (__tsan_acquire != nullptr) __tsan_acquire(address);
}

}  // namespace weft::soft
