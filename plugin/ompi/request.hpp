#pragma once

#include <array>
#include <atomic>

#include "plugin/ompi/host/host.h"
#include "plugin/ompi/process.hpp"

namespace weft::ompi {

/// Open MPI's part of a request, at which an MPI_Request points.
struct HostRequest {
  alignas(std::max_align_t) std::array<std::byte, weft_host_request_size> storage;
};

/// A request lives while it is held: by the application until it frees it, and by each operation
/// until that ends. So it may be freed early, or from its own completion callback.
class Request : private HostRequest {
 public:
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  static Request& of(MPI_Request handle) {
    return static_cast<Request&>(*reinterpret_cast<HostRequest*>(handle));
  }
  MPI_Request handle() { return reinterpret_cast<MPI_Request>(static_cast<HostRequest*>(this)); }
  MPI_Status& status() { return *weft_host_status_of(handle()); }

  /// MPI_Start.
  virtual void restart() {}
  /// MPI_Cancel, which may do nothing.
  virtual void cancel() {}

  [[gnu::always_inline]] void release() {
    if (add_for_threads(holders_, -1) == 0) retire();
  }

 protected:
  explicit Request(bool of_window) { weft_host_construct_request(storage.data(), of_window); }
  ~Request() { weft_host_destroy_request(handle()); }

  /// While no other thread knows the request.
  void set_holders(int count) { holders_.store(count, std::memory_order_relaxed); }
  void hold() { add_for_threads(holders_, 1); }
  /// Ends an operation whose outcome is in the status.
  [[gnu::always_inline]] void complete() {
    weft_host_complete_request(handle());
    release();
  }
  virtual void retire() = 0;

 private:
  std::atomic<int> holders_{0};
};

}  // namespace weft::ompi
