#pragma once

#include <memory>
#include <string>

#include "weft/error.hpp"

namespace weft::tool::doctor {

/// The key-value store of the launcher that started this process. It runs over the launcher's own
/// network, so it works where the fabric does not, and it needs no MPI library.
class Launcher {
 public:
  /// Null if no launcher started this process.
  static Result<std::unique_ptr<Launcher>> connect();

  Launcher() = default;
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  virtual ~Launcher() = default;

  std::size_t rank() const { return rank_; }
  std::size_t size() const { return size_; }

  /// Publishes this rank's `text` and waits until all ranks have. A topic is used only once.
  virtual Result<> publish(const std::string& topic, const std::string& text) = 0;
  virtual Result<std::string> read(const std::string& topic, std::size_t rank) = 0;

 protected:
  std::size_t rank_ = 0;
  std::size_t size_ = 1;
};

/// Open MPI's launchers, and `srun --mpi=pmix`.
Result<std::unique_ptr<Launcher>> connect_to_pmix();
/// MPICH's launcher, and `srun --mpi=pmi2`.
Result<std::unique_ptr<Launcher>> connect_to_pmi();

std::string to_hexadecimal(std::string_view bytes);
std::string from_hexadecimal(std::string_view digits);

}  // namespace weft::tool::doctor
