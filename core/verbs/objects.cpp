#include "core/verbs/objects.hpp"

#include <cerrno>

#include "core/verbs/gid.hpp"

namespace weft::verbs {

Result<CompletionChannel> CompletionChannel::create(const Device& device) {
  CompletionChannel channel;
  channel.channel_.reset(ibv_create_comp_channel(device.context()));
  if (!channel.channel_) return device.failure(errno, "create a completion channel");
  if (auto made = make_nonblocking(channel.descriptor()); !made) return fail(made);
  return channel;
}

int CompletionChannel::drain() {
  int count = 0;
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  for (; ibv_get_cq_event(get(), &queue, &context) == 0; ++count) ibv_ack_cq_events(queue, 1);
  return count;
}

Result<CompletionQueue> CompletionQueue::create_on(const Device& device, std::uint32_t depth,
                                                   ibv_comp_channel* channel) {
  const std::uint32_t most = device.attributes().max_cqe;
  if (depth > most) {
    return fail(Status::too_large, "a completion queue on {} holds at most {} entries, not {}",
                device.name(), most, depth);
  }
  CompletionQueue queue;
  queue.queue_.reset(ibv_create_cq(device.context(), static_cast<int>(depth), nullptr, channel, 0));
  if (queue.queue_) return queue;
  const int error = errno;
  return device.failure(error, fmt::format("create a completion queue of {} entries", depth),
                        queue_footprint(depth));
}

Result<MemoryRegion> MemoryRegion::create(const Device& device, const void* address,
                                          std::size_t size, unsigned access) {
  MemoryRegion region;
  region.region_.reset(ibv_reg_mr_iova2(device.protection_domain(), const_cast<void*>(address),
                                        size, reinterpret_cast<std::uintptr_t>(address), access));
  if (region.region_) return region;
  const int error = errno;
  return device.failure(error, fmt::format("register {} bytes", size), size);
}

Result<AddressHandle> AddressHandle::create(const Device& device, ibv_ah_attr path) {
  AddressHandle handle;
  handle.handle_.reset(ibv_create_ah(device.protection_domain(), &path));
  if (handle.handle_) return handle;
  const int error = errno;
  if (error == ENOMEM) return device.failure(error, "create an address handle");
  return fail(
      Status::unreachable,
      "no path from {}:{} to {}: {}; check that the host is up and on this network", device.name(),
      path.port_num,
      path.is_global != 0 ? to_string(to_gid(path.grh.dgid)) : fmt::format("LID {}", path.dlid),
      describe_errno(error));
}

Result<SharedReceiveQueue> SharedReceiveQueue::create(const Device& device,
                                                      const SharedReceiveQueueOptions& options) {
  const std::uint32_t most = device.attributes().max_srq_wr;
  if (options.depth > most) {
    return fail(most == 0 ? Status::unsupported : Status::too_large,
                "a shared receive queue on {} holds at most {} entries, not {}", device.name(),
                most, options.depth);
  }
  ibv_pd* domain =
      options.protection_domain != nullptr ? options.protection_domain : device.protection_domain();
  const ibv_srq_attr size = {.max_wr = options.depth, .max_sge = options.segments};
  SharedReceiveQueue queue;
  queue.depth_ = options.depth;
  if (options.xrc_domain == nullptr) {
    ibv_srq_init_attr attributes = {.attr = size};
    queue.queue_.reset(ibv_create_srq(domain, &attributes));
  } else {
    ibv_srq_init_attr_ex attributes = {.attr = size,
                                       .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                       .srq_type = IBV_SRQT_XRC,
                                       .pd = domain,
                                       .xrcd = options.xrc_domain,
                                       .cq = options.completion_queue};
    queue.queue_.reset(ibv_create_srq_ex(device.context(), &attributes));
  }
  if (!queue.queue_) {
    const int error = errno;
    return device.failure(error,
                          fmt::format("create a shared receive queue of {} entries", options.depth),
                          queue_footprint(options.depth));
  }
  if (options.xrc_domain != nullptr) {
    if (const int error = ibv_get_srq_num(queue.get(), &queue.number_)) {
      return device.failure(error, "read the number of an XRC shared receive queue");
    }
  }
  return queue;
}

bool SharedReceiveQueue::arm(std::uint32_t limit) {
  ibv_srq_attr attributes = {.srq_limit = limit};
  return ibv_modify_srq(get(), &attributes, IBV_SRQ_LIMIT) == 0;
}

}  // namespace weft::verbs
