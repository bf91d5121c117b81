#include "core/verbs/device.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <cerrno>
#include <cstdio>
#include <map>
#include <span>

namespace weft::verbs {
namespace {

class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)) {}
  std::span<ibv_device*> devices() const {
    return {list_.get(), list_ ? static_cast<std::size_t>(count_) : 0};
  }

 private:
  int count_ = 0;
  Handle<ibv_device*, ibv_free_device_list> list_;
};

Failure no_such_device(std::string_view name) {
  std::string known;
  for (const std::string& other : Device::names()) known += (known.empty() ? "" : ", ") + other;
  if (known.empty()) {
    return fail(Status::not_found,
                "no RDMA device is named {}, and this host has none; load the HCA's driver, or "
                "run under `weft soft`",
                name);
  }
  return fail(Status::not_found, "no RDMA device is named {}; this host has {}", name, known);
}

AsyncEvent summarise(const ibv_async_event& event) {
  AsyncEvent summary{.type = event.event_type};
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      summary.completion_queue = event.element.cq;
      break;
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      summary.shared_receive_queue = event.element.srq;
      break;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      summary.qp_number = QpNumber{event.element.qp->qp_num};
      break;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_WQ_FATAL:
      break;
    default:
      summary.port = static_cast<std::uint8_t>(event.element.port_num);
  }
  return summary;
}

std::size_t kibibytes_pinned() {
  const Handle<std::FILE, ::fclose> status(std::fopen("/proc/self/status", "re"));
  char line[256];
  while (status && std::fgets(line, sizeof line, status.get()) != nullptr) {
    if (std::string_view(line).starts_with("VmPin:")) return std::strtoull(line + 6, nullptr, 10);
  }
  return 0;
}

std::string locked_memory_advice(std::size_t wanted) {
  rlimit limit = {};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::size_t need = kibibytes_pinned() + (wanted + 1023) / 1024;
  if (limit.rlim_cur == RLIM_INFINITY) {
    return fmt::format(
        "; at least {} KiB of locked memory are needed and `ulimit -l` is unlimited, so the device "
        "or the host ran out",
        need);
  }
  return fmt::format(
      "; at least {} KiB of locked memory are needed and `ulimit -l` is {} KiB: raise it on every "
      "node (memlock in /etc/security/limits.conf, LimitMEMLOCK for the launcher's service)",
      need, limit.rlim_cur / 1024);
}

}  // namespace

bool can_pin(std::size_t bytes) {
  rlimit limit = {};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur == RLIM_INFINITY || 1024 * kibibytes_pinned() + bytes <= limit.rlim_cur;
}

Result<> make_nonblocking(int descriptor) {
  const int flags = ::fcntl(descriptor, F_GETFL);
  if (flags < 0 || ::fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) < 0) {
    return fail_errno(errno, "cannot make an event descriptor non-blocking");
  }
  return {};
}

std::vector<std::string> Device::names() {
  std::vector<std::string> names;
  const DeviceList list;
  for (ibv_device* device : list.devices()) {
    // iWARP has neither UD nor InfiniBand's addressing.
    if (device->transport_type == IBV_TRANSPORT_IB) names.emplace_back(ibv_get_device_name(device));
  }
  return names;
}

Result<std::shared_ptr<Device>> Device::open(std::string_view name) {
  static std::mutex mutex;
  // Never destroyed: other threads may open devices while the process exits.
  static auto& opened = *new std::map<std::string, std::weak_ptr<Device>>;
  const std::lock_guard lock(mutex);
  if (const auto known = opened.find(std::string(name)); known != opened.end()) {
    if (auto device = known->second.lock()) return device;
  }
  auto device = open_anew(name);
  if (device) opened[std::string(name)] = *device;
  return device;
}

Result<std::shared_ptr<Device>> Device::open_anew(std::string_view name) {
  // This fails only if the host program has registered memory already, and so made the choice.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) ibv_fork_init();

  const DeviceList list;
  for (ibv_device* candidate : list.devices()) {
    if (name != ibv_get_device_name(candidate)) continue;
    auto device = std::make_shared<Device>();
    device->name_ = name;
    device->context_.reset(ibv_open_device(candidate));
    if (!device->context_) {
      return fail(Status::device_error,
                  "cannot open {}: {}; check that this user may read and write /dev/infiniband/*, "
                  "and `ulimit -l`",
                  name, describe_errno(errno));
    }
    if (const int error = ibv_query_device(device->context(), &device->attributes_)) {
      return device->failure(error, "query the attributes");
    }
    device->protection_domain_.reset(ibv_alloc_pd(device->context()));
    if (!device->protection_domain_) return device->failure(errno, "allocate a protection domain");
    if (auto made = make_nonblocking(device->context()->async_fd); !made) return fail(made);
    return device;
  }
  return no_such_device(name);
}

Result<Device::Subscription> Device::subscribe(Subscriber subscriber) {
  std::call_once(watching_, [this] {
    // Once a device is removed, its descriptor stays ready for good.
    watch_ = service::Watch(
        context()->async_fd, [this] { deliver_events(); }, service::Watch::Trigger::edge);
  });
  if (!watch_.started()) return fail(watch_.started());
  const std::lock_guard lock(subscribers_mutex_);
  const auto entry = subscribers_.insert(subscribers_.end(), std::move(subscriber));
  return Subscription(&*entry, [device = shared_from_this(), entry](void*) {
    const std::lock_guard erasing(device->subscribers_mutex_);
    device->subscribers_.erase(entry);
  });
}

void Device::deliver_events() {
  ibv_async_event event;
  while (ibv_get_async_event(context(), &event) == 0) {
    const AsyncEvent summary = summarise(event);
    ibv_ack_async_event(&event);
    const std::lock_guard lock(subscribers_mutex_);
    for (const Subscriber& subscriber : subscribers_) subscriber(summary);
  }
}

Failure Device::failure(int error_number, std::string_view action, std::size_t pinned) const {
  Error error = fail_errno(error_number, fmt::format("cannot {} on {}", action, name_)).value();
  if (error.status == Status::system_error) error.status = Status::device_error;
  // With a limit of zero the kernel answers EPERM.
  if (pinned != 0 && (error_number == ENOMEM || error_number == EPERM || error_number == EAGAIN)) {
    error.status = Status::no_resources;
    error.message += locked_memory_advice(pinned);
  }
  return Failure(std::move(error));
}

}  // namespace weft::verbs
