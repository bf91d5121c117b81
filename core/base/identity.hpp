#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/settings.hpp"

namespace weft {

/// 64 unpredictable bits, never zero.
std::uint64_t random_id();

/// A hash that is the same in every process and release.
std::uint64_t stable_hash(std::string_view text);

std::string host_name();

/// Equal for processes that may share memory: NODE_ID, or the boot id and network namespace.
std::uint64_t node_identity(const Settings& settings);

/// Equal for the processes of one job on one node.
std::uint64_t job_identity();

}  // namespace weft
