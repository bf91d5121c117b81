#pragma once

#include "core/verbs/port.hpp"
#include "weft/ports.hpp"

namespace weft::topo {

/// Opens the port that chosen_port() describes, and fails as that does.
Result<verbs::Port> choose_port(const Settings& settings);

}  // namespace weft::topo
