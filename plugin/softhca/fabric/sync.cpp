#include "plugin/softhca/fabric/sync.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <ctime>

namespace weft::soft {

constexpr Nanoseconds whole_second = 1000 * millisecond;

Nanoseconds now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * whole_second + time.tv_nsec;
}

void wait_while(std::atomic<std::uint32_t>& word, std::uint32_t value, Nanoseconds deadline) {
  const timespec time{deadline / whole_second, deadline % whole_second};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, value, deadline == forever ? nullptr : &time,
          nullptr, FUTEX_BITSET_MATCH_ANY);
}

void wake(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void RobustMutex::initialise() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
}

bool RobustMutex::lock() {
  if (pthread_mutex_lock(&mutex_) != EOWNERDEAD) return false;
  pthread_mutex_consistent(&mutex_);
  return true;
}

bool RobustMutex::held() const {
  // The word belongs to the kernel's robust futex interface: it clears the id of a dead holder.
  return (__atomic_load_n(&mutex_.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK) != 0;
}

}  // namespace weft::soft
