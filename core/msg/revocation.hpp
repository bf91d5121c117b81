#pragma once

#include <functional>

#include "core/msg/async_progress.hpp"

namespace weft::msg {

/// Has `begin` end some grants, and runs the worker until the peers that held them have let go, or
/// for a second. Safe on any thread that does not hold the endpoint's lock.
void revoke_grants(Worker& worker, AsyncProgress& async,
                   const std::function<void(protocol::Grantor&)>& begin);

}  // namespace weft::msg
