#pragma once

#include <functional>

#include "core/base/statistics.hpp"

namespace weft::status {

/// Keeps an endpoint in the process's statistics while it is open, so that a job that is killed
/// leaves them too. One thread writes them every two seconds: a file system that hangs must not
/// hold up the service thread.
///
/// In a large job, that would be too many files. One process of each node then takes the others'
/// through a socket, and writes them as the lines of one file. If it ends, another takes over.
class Checkpoint {
 public:
  /// Whether the user has asked for statistics, and will see them.
  static bool is_wanted();

  /// `read` is called on that thread.
  explicit Checkpoint(std::function<OpenStatistics()> read);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint();

 private:
  std::function<OpenStatistics()> read_;
};

}  // namespace weft::status
