#include "plugin/ofi/fabric.hpp"

#include <span>

#include "plugin/ofi/domain.hpp"
#include "plugin/ofi/event_queue.hpp"
#include "plugin/ofi/wait_set.hpp"
#include "weft/settings.hpp"

namespace weft::ofi {

Fabric::Fabric(void* context) : fid_fabric{identity<Fabric>(FI_CLASS_FABRIC, context)} {
  static fi_ops_fabric operations{.size = sizeof operations,
                                  .domain = call<&Fabric::open_domain>,
                                  .passive_ep = unsupported,
                                  .eq_open = call<&Fabric::open_event_queue>,
                                  .wait_open = call<&Fabric::open_wait_set>,
                                  .trywait = call<&Fabric::try_wait>,
                                  .domain2 = unsupported};
  ops = &operations;
}

int Fabric::open_domain(fi_info* info, fid_domain** domain, void* context) {
  if (info == nullptr || info->domain_attr == nullptr) return -FI_EINVAL;
  if (!process_settings()) return report(process_settings().error());
  return hand_over(std::make_unique<Domain>(*this, *info, context), domain);
}

int Fabric::open_event_queue(fi_eq_attr* attributes, fid_eq** queue, void* context) {
  return open_waitable(std::make_unique<EventQueue>(*this, context), attributes, queue);
}

int Fabric::open_wait_set(fi_wait_attr* attributes, fid_wait** set) {
  const fi_wait_obj kind = attributes != nullptr ? attributes->wait_obj : FI_WAIT_UNSPEC;
  if (kind == FI_WAIT_NONE || kind == FI_WAIT_SET) return -FI_EINVAL;
  auto opened = std::make_unique<WaitSet>(*this);
  if (const int code = opened->open_wait_object(kind, nullptr)) return code;
  return hand_over(std::move(opened), set);
}

int Fabric::try_wait(struct fid** objects, int count) {
  for (struct fid* object : std::span(objects, std::max(count, 0))) {
    Waitable* waitable = waitable_of(object);
    if (waitable == nullptr || !waitable->can_sleep()) return -FI_EINVAL;
    waitable->arm();
    if (waitable->is_ready()) return -FI_EAGAIN;
  }
  return 0;
}

}  // namespace weft::ofi
