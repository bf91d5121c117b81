#include "plugin/softhca/host.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "plugin/softhca/fabric/fabric.hpp"

namespace weft::soft {
namespace {

constexpr const char* node_variable = "WEFT_SOFT_NODE";
constexpr const char* node_name_variable = "FI_WEFT_NODE_ID";
/// Tells a name inherited from a parent on another node from one that the user chose.
constexpr const char* given_name_variable = "WEFT_SOFT_NODE_NAME";

std::optional<std::uint64_t> number_in_environment(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  const char* end = text + std::strlen(text);
  std::uint64_t value = 0;
  const std::from_chars_result result = std::from_chars(text, end, value);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

struct JobPlace {
  std::uint64_t rank;
  std::uint64_t size;
};

std::optional<JobPlace> job_place() {
  constexpr const char* launchers[][2] = {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                          {"PMI_RANK", "PMI_SIZE"},
                                          {"SLURM_PROCID", "SLURM_NTASKS"}};
  for (const auto& names : launchers) {
    const auto rank = number_in_environment(names[0]);
    const auto size = number_in_environment(names[1]);
    if (rank && size && *rank < *size) return JobPlace{*rank, *size};
  }
  return std::nullopt;
}

std::uint64_t node_count() {
  return std::clamp<std::uint64_t>(number_in_environment(node_count_variable).value_or(1), 1,
                                   max_nodes);
}

std::optional<std::uint32_t> node_in_environment() {
  if (std::getenv(node_variable) != nullptr) {
    const auto node = number_in_environment(node_variable);
    return node && *node < node_count() ? std::optional<std::uint32_t>(*node) : std::nullopt;
  }
  const std::optional<JobPlace> place = job_place();
  return place ? place->rank * std::min(node_count(), place->size) / place->size : 0;
}

[[gnu::constructor]] void export_node_name() {
  if (std::getenv(node_variable) == nullptr && !job_place()) return;
  const char* present = std::getenv(node_name_variable);
  const char* given = std::getenv(given_name_variable);
  if (present != nullptr && (given == nullptr || std::strcmp(present, given) != 0)) return;
  const std::optional<std::uint32_t> node = node_in_environment();
  if (!node) return;
  const std::string name = "node" + std::to_string(*node);
  setenv(node_name_variable, name.c_str(), 1);
  setenv(given_name_variable, name.c_str(), 1);
}

/// UCX and Open MPI look for these files before they look for devices.
const char* stand_in_path(const char* path) {
  // Callers do pass null, though libc's declarations let the compiler assume otherwise.
  const char* volatile checked = path;
  if (checked == nullptr) return path;
  const std::string_view name = path;
  if (name.starts_with("/dev/infiniband/uverbs")) return "/dev/null";
  return name == "/sys/class/infiniband" ? "/" : path;
}

template <typename Limit>
int read_limit(int resource, Limit* limit) {
  static_assert(sizeof(Limit) == sizeof(rlimit64));
  if (syscall(SYS_prlimit64, 0, resource, nullptr, limit) != 0) return -1;
  if (resource != RLIMIT_MEMLOCK) return 0;
  if (const auto memlock = number_in_environment(memlock_variable)) *limit = {*memlock, *memlock};
  return 0;
}

}  // namespace

int host_rank() {
  const std::optional<JobPlace> place = job_place();
  return place ? static_cast<int>(place->rank) : -1;
}

std::optional<std::uint32_t> host_node() {
  const std::optional<std::uint32_t> node = node_in_environment();
  if (!node) {
    std::fprintf(stderr, "weft soft: %s=%s names no node; the nodes are 0 to %lu\n", node_variable,
                 std::getenv(node_variable), node_count() - 1);
  }
  return node;
}

}  // namespace weft::soft

using namespace weft::soft;

extern "C" {

int stat(const char* path, struct stat* status) noexcept {
  return fstatat(AT_FDCWD, stand_in_path(path), status, 0);
}

int stat64(const char* path, struct stat64* status) noexcept {
  return fstatat64(AT_FDCWD, stand_in_path(path), status, 0);
}

// Programs built against glibc before 2.33 call these two.
int __xstat(int, const char* path, struct stat* status) { return stat(path, status); }
int __xstat64(int, const char* path, struct stat64* status) { return stat64(path, status); }

int access(const char* path, int mode) noexcept {
  return static_cast<int>(syscall(SYS_faccessat, AT_FDCWD, stand_in_path(path), mode));
}

int getrlimit(__rlimit_resource_t resource, rlimit* limit) noexcept {
  return read_limit(resource, limit);
}

int getrlimit64(__rlimit_resource_t resource, rlimit64* limit) noexcept {
  return read_limit(resource, limit);
}
}
