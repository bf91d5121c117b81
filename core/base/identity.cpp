#include "core/base/identity.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <random>

#include "core/base/descriptor.hpp"

namespace weft {

std::uint64_t random_id() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::uint64_t node_identity(const Settings& settings) {
  if (!settings.node_id.empty()) return stable_hash(settings.node_id);
  std::array<char, 64> boot{};
  const Descriptor file(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  const bool known = file && ::read(file.get(), boot.data(), boot.size() - 1) > 0;
  struct stat network {};
  ::stat("/proc/self/ns/net", &network);
  return stable_hash(fmt::format("{} {}", known ? boot.data() : host_name(), network.st_ino));
}

std::uint64_t job_identity() {
  std::string names;
  for (const char* variable : {"PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID"}) {
    if (const char* value = std::getenv(variable)) names += fmt::format("{}={} ", variable, value);
  }
  // Hydra names no job, but starts all of a node's ranks from one proxy.
  if (std::getenv("PMI_RANK") != nullptr) names += fmt::format("proxy={}", ::getppid());
  if (names.empty()) names = fmt::format("process={}", ::getpid());
  return stable_hash(fmt::format("{} {}", ::getuid(), names));
}

}  // namespace weft
