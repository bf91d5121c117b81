#pragma once

#include <gtest/gtest.h>
#include <poll.h>

#include <chrono>
#include <string>
#include <thread>

#include "tests/soft_control.hpp"

// For tests that run under `weft soft`.
namespace weft::bcast::on_fabric {

/// Changes the fabric's faults, and heals it at the end.
class Fault {
 public:
  Fault(std::string option, const std::string& value, std::string healthy)
      : option_(std::move(option)), healthy_(std::move(healthy)) {
    set(value);
  }
  Fault(const Fault&) = delete;
  ~Fault() { set(healthy_); }

 private:
  void set(const std::string& value) const {
    EXPECT_NO_THROW(test::soft_control(option_ + " " + value));
  }

  std::string option_;
  std::string healthy_;
};

/// Whether `condition` comes true within a generous time.
template <typename Condition>
bool eventually(Condition condition) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > give_up) return false;
    std::this_thread::yield();
  }
  return true;
}

inline bool becomes_readable(int descriptor, int milliseconds = 60'000) {
  pollfd entry{.fd = descriptor, .events = POLLIN};
  return ::poll(&entry, 1, milliseconds) == 1;
}

}  // namespace weft::bcast::on_fabric
