#pragma once

#include <cstdint>
#include <memory>

namespace weft::bench {

/// Two endpoints of one transport in this process, joined through the device.
class Loopback {
 public:
  virtual ~Loopback() = default;

  /// Sends 8 tagged bytes with no completion, as a blocking MPI send does.
  virtual void inject(std::uint64_t value) = 0;
  virtual void post(std::uint64_t& value) = 0;
  /// Makes progress at the receiver until the posted receive has completed.
  virtual void complete() = 0;
  virtual void progress_sender() = 0;
};

std::unique_ptr<Loopback> open_weft();
std::unique_ptr<Loopback> open_ucx();

}  // namespace weft::bench
