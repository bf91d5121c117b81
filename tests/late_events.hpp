#pragma once

#include <atomic>

#include "core/base/service_thread.hpp"

namespace weft::test {

/// Keeps the service thread busy while it lives, so that no device event arrives, and endpoints
/// advance only when they are polled.
class LateEvents {
 public:
  LateEvents() {
    watch_.wake_at(Clock::now());
    holding_.wait(false);
  }
  ~LateEvents() {
    holding_ = false;
    holding_.notify_all();
  }

 private:
  void hold() {
    holding_ = true;
    holding_.notify_all();
    holding_.wait(true);
  }

  std::atomic<bool> holding_{false};
  service::Watch watch_{-1, [this] { hold(); }};
};

}  // namespace weft::test
