#pragma once

#include <rdma/fabric.h>

#include "weft/ports.hpp"

namespace weft::ofi {

/// The `nic` of an fi_info, which fi_freeinfo closes.
fid_nic* describe_nic(const PortDescription& port);

}  // namespace weft::ofi
