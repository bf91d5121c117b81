#pragma once

#include <rdma/fi_domain.h>

#include "plugin/ofi/object.hpp"

namespace weft::ofi {

class Fabric : public fid_fabric, public Shared {
 public:
  using Handle = fid_fabric;

  explicit Fabric(void* context);

 private:
  int open_domain(fi_info* info, fid_domain** domain, void* context);
  int open_event_queue(fi_eq_attr* attributes, fid_eq** queue, void* context);
  int open_wait_set(fi_wait_attr* attributes, fid_wait** set);
  int try_wait(struct fid** objects, int count);
};

}  // namespace weft::ofi
