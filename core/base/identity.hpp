#pragma once

#include <cstdint>
#include <optional>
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

/// Equal for processes that see the same process under the same id.
std::uint32_t process_space();
/// True only if no process of this space has the id.
bool has_ended(std::uint32_t process);

/// What the launcher calls this job on every node; empty if it gives no name.
std::string job_name();

/// This process's rank in its job, and among the job's processes on its host, if a launcher says.
std::optional<std::uint32_t> job_rank();
std::optional<std::uint32_t> local_rank();
std::optional<std::uint32_t> job_size();

/// Equal for the processes of one job on one node.
std::uint64_t job_identity();

}  // namespace weft
