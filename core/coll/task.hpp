#pragma once

#include <coroutine>
#include <exception>
#include <utility>

// Collectives are written as coroutines that wait for conditions. So each reads from top to bottom,
// yet none blocks, and the same code serves blocking calls, requests and the simulator.
namespace weft::coll {

/// A coroutine that starts when it is called. Destroying it also destroys the one that it awaits.
class [[nodiscard]] Task {
 public:
  struct promise_type {
    struct Return : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> ended) noexcept {
        return ended.promise().caller;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() noexcept { return {}; }
    Return final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { exception = std::current_exception(); }

    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr exception;
  };

  Task() = default;
  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Task& operator=(Task&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Task() {
    if (handle_) handle_.destroy();
  }

  explicit operator bool() const { return static_cast<bool>(handle_); }
  bool done() const { return handle_.done(); }
  /// Once it is done, throws what has ended it, if anything.
  void rethrow() const {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
  }

  bool await_ready() const { return done(); }
  void await_suspend(std::coroutine_handle<> caller) { handle_.promise().caller = caller; }
  void await_resume() const { rethrow(); }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

/// Holds the one coroutine of a chain of tasks that waits for a condition.
class Scheduler {
 public:
  template <typename Condition>
  struct Until {
    Scheduler* scheduler;
    Condition holds;
    unsigned tries;

    bool await_ready() { return holds(); }
    void await_suspend(std::coroutine_handle<> waiter) {
      scheduler->waiter_ = waiter;
      scheduler->awaited_ = this;
      scheduler->test_ = [](void* awaited) {
        Until& self = *static_cast<Until*>(awaited);
        for (unsigned left = self.tries; left != 0; --left) {
          if (self.holds()) return true;
        }
        return false;
      };
    }
    void await_resume() const {}
  };

  /// Each attempt to resume tests the condition up to `tries` times.
  template <typename Condition>
  Until<Condition> until(Condition holds, unsigned tries = 1) {
    return {this, holds, tries};
  }

  /// Needs a task that is not done. Resumes it if its condition holds, and says so.
  bool resume() {
    if (!test_(awaited_)) return false;
    waiter_.resume();
    return true;
  }

 private:
  std::coroutine_handle<> waiter_;
  void* awaited_ = nullptr;
  bool (*test_)(void*) = nullptr;
};

}  // namespace weft::coll
