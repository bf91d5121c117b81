#pragma once

#include <mutex>
#include <utility>

#include "plugin/ompi/process.hpp"

namespace weft::ompi {

/// A base for objects that are reused instead of destroyed. Safe on any thread.
template <typename T>
class Pooled {
 public:
  /// In the state in which it was given back.
  [[gnu::always_inline]] static T& take() {
    T* spare = Process::is_threaded() ? pop_under_lock() : pop();
    return spare != nullptr ? *spare : *new T;
  }
  /// The same if it takes neither a lock nor memory. Otherwise null.
  [[gnu::always_inline]] static T* try_take() { return Process::is_threaded() ? nullptr : pop(); }

 protected:
  [[gnu::always_inline]] void give_back() { Process::is_threaded() ? push_under_lock() : push(); }

 private:
  static T* pop() {
    return spares_ == nullptr ? nullptr : std::exchange(spares_, spares_->Pooled::next_);
  }
  void push() { next_ = std::exchange(spares_, static_cast<T*>(this)); }

  [[gnu::noinline]] static T* pop_under_lock() {
    const std::lock_guard lock(mutex_);
    return pop();
  }
  [[gnu::noinline]] void push_under_lock() {
    const std::lock_guard lock(mutex_);
    push();
  }

  static inline std::mutex mutex_;
  static inline T* spares_ = nullptr;
  T* next_ = nullptr;
};

}  // namespace weft::ompi
