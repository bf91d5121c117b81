// Listing, opening and closing devices.
#include <endian.h>

#include <cstdio>

#include "plugin/softhca/host.hpp"
#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

std::array<std::atomic<bool>, max_nodes> listed_nodes;

std::vector<DeviceHandle>* make_device_handles() {
  auto* handles = new std::vector<DeviceHandle>(fabric().devices.count);
  for (std::uint32_t index = 0; index < handles->size(); ++index) {
    DeviceHandle& handle = (*handles)[index];
    const Device& device = fabric().devices[index];
    const char* name = device.name.data();
    const int ordinal = fabric().ports[device.first_port].ordinal;
    handle.index = index;
    handle.node_type = IBV_NODE_CA;
    handle.transport_type = IBV_TRANSPORT_IB;
    std::snprintf(handle.name, sizeof handle.name, "%s", name);
    std::snprintf(handle.dev_name, sizeof handle.dev_name, "uverbs%d", ordinal);
    std::snprintf(handle.dev_path, sizeof handle.dev_path, "%s/class/infiniband_verbs/uverbs%d",
                  sysfs_root, ordinal);
    std::snprintf(handle.ibdev_path, sizeof handle.ibdev_path, "%s/class/infiniband/%s", sysfs_root,
                  name);
  }
  return handles;
}

void fill_operations(Context& context) {
  context.sz = sizeof(verbs_context);
  context.query_port = query_port;
  context.query_device_ex = query_device;
  context.create_qp_ex = create_queue_pair;
  context.open_qp = open_queue_pair;
  context.create_srq_ex = create_shared_receive_queue;
  context.get_srq_num = shared_receive_queue_number;
  context.open_xrcd = open_xrc_domain;
  context.close_xrcd = close_xrc_domain;
  ibv_context_ops& operations = context.context.ops;
  operations.poll_cq = poll_completions;
  operations.req_notify_cq = request_notification;
  operations.post_send = post_send;
  operations.post_recv = post_receive;
  operations.post_srq_recv = post_shared_receive;
}

/// Closing a context takes its queues off the fabric. They still count as never destroyed.
void withdraw_queues(Driver& driver, Context& context) {
  const FabricLock lock;
  for (const auto& entry : context.queue_pairs) {
    abandon_sends(driver, *entry.second);
    withdraw_queue_pair(*entry.second);
  }
  for (SharedReceiveQueue* queue : context.shared_receive_queues) {
    if (queue->record != nullptr) release_queue(*queue->record);
  }
}

}  // namespace

bool attach_once() {
  static const bool attached = [] {
    const char* problem = attach_fabric();
    if (problem != nullptr) std::fprintf(stderr, "weft soft: %s\n", problem);
    return problem == nullptr;
  }();
  return attached;
}

bool has_listed_devices_of(std::uint32_t node) { return listed_nodes[node]; }

ibv_device* device_handle(std::uint32_t index) {
  static std::vector<DeviceHandle>* const handles = make_device_handles();
  return &(*handles)[index];
}

}  // namespace weft::soft

using namespace weft::soft;

ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  if (!attach_once()) return Failure{ENOSYS};
  const std::optional<std::uint32_t> node = host_node();
  if (!node) return Failure{EINVAL};
  listed_nodes[*node] = true;
  auto** list = new ibv_device*[fabric().devices.count + 1]();
  int found = 0;
  for (std::uint32_t index = 0; index < fabric().devices.count; ++index) {
    const Device& device = fabric().devices[index];
    if (device.node == *node && !device.removed) list[found++] = device_handle(index);
  }
  if (count != nullptr) *count = found;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

int ibv_get_device_index(ibv_device* device) {
  return static_cast<int>(static_cast<DeviceHandle*>(device)->index);
}

__be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(fabric().ports[fabric().devices[ibv_get_device_index(device)].first_port].guid());
}

ibv_context* ibv_open_device(ibv_device* device) {
  const std::uint32_t index = ibv_get_device_index(device);
  if (fabric().devices[index].removed) return refuse(ENODEV, "the device was removed");
  Driver* driver = start_driver(fabric().devices[index].node);
  if (driver == nullptr) return nullptr;
  auto context = std::make_unique<Context>();
  if (context->events.descriptor() < 0) return Failure{errno};
  context->driver = driver;
  context->device_index = index;
  context->context.device = device;
  context->context.cmd_fd = -1;
  context->context.async_fd = context->events.descriptor();
  context->context.num_comp_vectors = 1;
  context->context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  fill_operations(*context);
  const Call call(&context->context);
  driver->contexts.push_back(context.get());
  ++driver->objects(ObjectKind::context);
  return &context.release()->context;
}

int ibv_close_device(ibv_context* context) {
  const Call call(context, Call::teardown);
  if (call.error != 0) return Failure{call.error}.minus_one();
  withdraw_queues(call.driver, call.context);
  std::erase(call.driver.contexts, &call.context);
  call.driver.objects(ObjectKind::context) -= 1;
  delete &call.context;
  return 0;
}
