#include "plugin/ofi/domain.hpp"

#include "plugin/ofi/address_vector.hpp"
#include "plugin/ofi/collective_endpoint.hpp"
#include "plugin/ofi/completion_queue.hpp"
#include "plugin/ofi/counter.hpp"
#include "plugin/ofi/datagram_endpoint.hpp"
#include "plugin/ofi/poll_set.hpp"
#include "plugin/ofi/transfers.hpp"

namespace weft::ofi {

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : fid_domain{identity<Domain>(FI_CLASS_DOMAIN, context)},
      fabric_(fabric),
      thread_safe_(info.domain_attr->threading != FI_THREAD_DOMAIN),
      region_mode_(info.domain_attr->mr_mode == FI_MR_BASIC
                       ? FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY
                       : info.domain_attr->mr_mode),
      capabilities_(info.caps),
      address_format_(info.addr_format) {
  static fi_ops_domain operations{.size = sizeof operations,
                                  .av_open = call<&Domain::open_address_vector>,
                                  .cq_open = call<&Domain::open_completion_queue>,
                                  .endpoint = call<&Domain::open_endpoint>,
                                  .scalable_ep = unsupported,
                                  .cntr_open = call<&Domain::open_counter>,
                                  .poll_open = call<&Domain::open_poll_set>,
                                  .stx_ctx = unsupported,
                                  .srx_ctx = unsupported,
                                  .query_atomic = query_atomic,
                                  .query_collective = query_collective,
                                  .endpoint2 = unsupported};
  static fi_ops_mr registration{.size = sizeof registration,
                                .reg = call<&Domain::register_buffer>,
                                .regv = call<&Domain::register_segments>,
                                .regattr = call<&Domain::register_region>};
  ops = &operations;
  mr = &registration;
}

int Domain::bind(struct fid* object, std::uint64_t flags) {
  if (object->fclass != FI_CLASS_EQ || events_) return -FI_EINVAL;
  if ((flags & ~FI_REG_MR) != 0) return -FI_EBADFLAGS;
  events_ = Use(object_of<EventQueue>(object));
  reports_registrations_ = flags != 0;
  return 0;
}

int Domain::open_address_vector(fi_av_attr* attributes, fid_av** vector, void* context) {
  if (attributes == nullptr || attributes->type > FI_AV_TABLE) return -FI_EINVAL;
  if (attributes->name != nullptr || attributes->rx_ctx_bits != 0) return -FI_ENOSYS;
  if ((attributes->flags & ~(FI_EVENT | FI_SYMMETRIC)) != 0) return -FI_EBADFLAGS;
  if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
  const bool reports = (attributes->flags & FI_EVENT) != 0;
  return hand_over(std::make_unique<AddressVector>(*this, reports, context), vector);
}

int Domain::open_completion_queue(fi_cq_attr* attributes, fid_cq** queue, void* context) {
  if (attributes == nullptr) return -FI_EINVAL;
  if (attributes->format > FI_CQ_FORMAT_TAGGED) return -FI_ENOSYS;
  if ((attributes->flags & ~FI_AFFINITY) != 0) return -FI_EBADFLAGS;
  if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
  return open_waitable(std::make_unique<CompletionQueue>(*this, attributes->format, context),
                       attributes, queue);
}

int Domain::open_counter(fi_cntr_attr* attributes, fid_cntr** counter, void* context) {
  if (attributes != nullptr && attributes->events != FI_CNTR_EVENTS_COMP) return -FI_ENOSYS;
  if (attributes != nullptr && attributes->flags != 0) return -FI_EBADFLAGS;
  return open_waitable(std::make_unique<Counter>(*this, context), attributes, counter);
}

int Domain::open_endpoint(fi_info* info, fid_ep** endpoint, void* context) {
  if (info == nullptr || info->ep_attr == nullptr) return -FI_EINVAL;
  if (info->ep_attr->type == FI_EP_DGRAM) {
    return hand_over(std::make_unique<DatagramEndpoint>(*this, *info, context), endpoint);
  }
  if (info->ep_attr->type != FI_EP_RDM) return -FI_ENOSYS;
  if ((info->caps & FI_COLLECTIVE) != 0) {
    return hand_over(std::make_unique<CollectiveEndpoint>(*this, *info, context), endpoint);
  }
  return hand_over(std::make_unique<ReliableEndpoint>(*this, *info, context), endpoint);
}

int Domain::open_poll_set(fi_poll_attr* attributes, fid_poll** set) {
  if (attributes != nullptr && attributes->flags != 0) return -FI_EBADFLAGS;
  return hand_over(std::make_unique<PollSet>(*this), set);
}

}  // namespace weft::ofi
