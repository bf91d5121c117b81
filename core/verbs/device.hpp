#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/base/error.hpp"
#include "core/base/service_thread.hpp"
#include "core/verbs/handle.hpp"
#include "weft/verbs_types.hpp"

namespace weft::verbs {

/// Already acknowledged, so the object may be gone: compare the pointers, never follow them.
struct AsyncEvent {
  ibv_event_type type = IBV_EVENT_DEVICE_FATAL;
  std::uint8_t port = 0;
  QpNumber qp_number = {};
  const ibv_srq* shared_receive_queue = nullptr;
  const ibv_cq* completion_queue = nullptr;
};

/// An open HCA and its protection domain, shared by the whole process. It must outlive every
/// object made on it.
class Device : public std::enable_shared_from_this<Device> {
 public:
  using Subscriber = std::function<void(const AsyncEvent&)>;
  /// Releasing it waits for a running call, so hold no lock then that the subscriber waits for.
  using Subscription = std::shared_ptr<void>;

  /// Empty on a host without RDMA support.
  static std::vector<std::string> names();
  static Result<std::shared_ptr<Device>> open(std::string_view name);

  ibv_context* context() const { return context_.get(); }
  ibv_pd* protection_domain() const { return protection_domain_.get(); }
  const ibv_device_attr& attributes() const { return attributes_; }
  const std::string& name() const { return name_; }
  bool supports_xrc() const { return (attributes_.device_cap_flags & IBV_DEVICE_XRC) != 0; }
  bool supports_srq() const { return attributes_.max_srq > 0 && attributes_.max_srq_wr > 0; }

  /// All that a QP on this device can grant its peer, as ibv_access_flags.
  unsigned remote_access() const {
    return IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
           (attributes_.atomic_cap != IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0);
  }

  /// Calls `subscriber` on the service thread for every asynchronous event of the device.
  [[nodiscard]] Result<Subscription> subscribe(Subscriber subscriber);

  /// "cannot `action` on <device>: <cause>". Where locked memory may be the cause, adds the limit,
  /// the need (`pinned` more bytes) and the remedy.
  Failure failure(int error_number, std::string_view action, std::size_t pinned = 0) const;

 private:
  static Result<std::shared_ptr<Device>> open_anew(std::string_view name);
  void deliver_events();

  std::string name_;
  Handle<ibv_context, ibv_close_device> context_;
  Handle<ibv_pd, ibv_dealloc_pd> protection_domain_;
  ibv_device_attr attributes_ = {};
  std::mutex subscribers_mutex_;
  std::list<Subscriber> subscribers_;
  std::once_flag watching_;
  service::Watch watch_;
};

/// Whether `ulimit -l` leaves room for so many more bytes.
bool can_pin(std::size_t bytes);

/// Makes reads of `descriptor` return at once.
Result<> make_nonblocking(int descriptor);

}  // namespace weft::verbs
