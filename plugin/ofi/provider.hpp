#pragma once

#include <rdma/fabric.h>

#include <string_view>

namespace weft::ofi {

inline constexpr const char* provider_name = "weft";

/// Whether this process asked for Weft. Merely being installed is not enough: a provider that
/// answered every fi_getinfo could become the transport of jobs that never heard of it.
bool is_asked_for(const fi_info* hints);

/// Says why fi_getinfo found nothing, in libfabric's log and in Weft's.
void log_refusal(std::string_view reason);

}  // namespace weft::ofi
