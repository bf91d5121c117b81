#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace weft::tool::doctor {

enum class Severity : std::uint8_t {
  ok,
  note,     ///< Worth knowing, or not tested.
  warning,  ///< Jobs run, but slower or on a fall-back.
  failure,  ///< Jobs fail.
};

struct Finding {
  std::string check;  ///< A fixed name, for scripts; see docs/doctor.md.
  Severity severity = Severity::ok;
  std::string text;
  std::string remedy = {};              ///< Every warning and failure has one.
  std::vector<std::string> nodes = {};  ///< Under a launcher, where it was found.
};

using Findings = std::vector<Finding>;

/// How long one test may take.
using Patience = std::chrono::milliseconds;

}  // namespace weft::tool::doctor
