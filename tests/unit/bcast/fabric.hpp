#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/soft_control.hpp"
#include "tests/waiting.hpp"

// For tests that run under `weft soft`.
namespace weft::bcast::on_fabric {

using test::becomes_readable;
using test::eventually;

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

}  // namespace weft::bcast::on_fabric
