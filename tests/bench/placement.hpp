#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace weft::bench {

/// Tells whether the cores of two ranks on one host share a cache.
///
/// A hypervisor moves a guest's cores about, and every figure changes severalfold with their
/// distance. So only figures taken at the same distance may be compared.
class Placement {
 public:
  /// Both ranks call all members. `path` is an empty file that they share.
  explicit Placement(const std::string& path);
  Placement(const Placement&) = delete;
  Placement& operator=(const Placement&) = delete;
  ~Placement();

  /// Whether a cache line gets from one to the other in less than 110 ns.
  bool is_near();

 private:
  std::atomic<std::uint64_t>* line_ = nullptr;
  std::uint64_t turn_ = 0;
};

}  // namespace weft::bench
