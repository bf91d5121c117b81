#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "tools/weft/run/variables.hpp"
#include "weft/error.hpp"

namespace weft::tool {

/// Runs `command` with exactly these variables and passes on the signals that it has not had too.
/// Gives its status as a shell would. `on_interrupt` is called at the first signal that would end
/// it.
Result<int> run_child(const Words& command, const Variables& variables,
                      std::function<void()> on_interrupt = {});

struct Captured {
  std::string output;  ///< Both of its outputs.
  int status = 0;      ///< As a shell would give it.
  bool timed_out = false;
};

/// Runs `command` with no input. After `patience` it gets SIGTERM, and ten seconds later SIGKILL.
Result<Captured> capture(const Words& command, const Variables& variables,
                         std::chrono::seconds patience);

/// What `command` prints on both its outputs within a minute.
Result<std::string> output_of(const Words& command);

}  // namespace weft::tool
