#include "core/base/identity.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <random>

#include "core/base/descriptor.hpp"

namespace weft {
namespace {

std::optional<std::uint32_t> first_number_in(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    std::uint32_t number = 0;
    if (text != nullptr &&
        std::from_chars(text, text + std::strlen(text), number).ec == std::errc{}) {
      return number;
    }
  }
  return std::nullopt;
}

std::uint64_t namespace_identity(const char* path) {
  std::array<char, 64> boot{};
  const Descriptor file(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  const bool known = file && ::read(file.get(), boot.data(), boot.size() - 1) > 0;
  struct stat space {};
  ::stat(path, &space);
  return stable_hash(fmt::format("{} {}", known ? boot.data() : host_name(), space.st_ino));
}

}  // namespace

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
  return settings.node_id.empty() ? namespace_identity("/proc/self/ns/net")
                                  : stable_hash(settings.node_id);
}

std::uint32_t process_space() {
  constexpr const char* own = "/proc/self/ns/pid";
  return ::access(own, F_OK) == 0 ? namespace_identity(own) >> 32 : random_id();
}

bool has_ended(std::uint32_t process) {
  const auto id = static_cast<pid_t>(process);
  return id > 0 && ::kill(id, 0) != 0 && errno == ESRCH;
}

std::string job_name() {
  std::string name;
  for (const char* variable : {"SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"}) {
    const char* value = std::getenv(variable);
    if (value != nullptr) name += fmt::format("{}{}", name.empty() ? "" : ".", value);
  }
  return name;
}

// Slurm's variables come last: under mpirun in an allocation they describe mpirun's daemons.
std::optional<std::uint32_t> job_rank() {
  return first_number_in({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"});
}

std::optional<std::uint32_t> local_rank() {
  return first_number_in({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"});
}

std::optional<std::uint32_t> job_size() {
  return first_number_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"});
}

std::uint64_t job_identity() {
  std::string names = job_name();
  // Hydra names no job, but starts all of a node's ranks from one proxy.
  if (std::getenv("PMI_RANK") != nullptr) names += fmt::format(" proxy={}", ::getppid());
  if (names.empty()) names = fmt::format("process={}", ::getpid());
  return stable_hash(fmt::format("{} {}", ::getuid(), names));
}

}  // namespace weft
