#include "core/verbs/xrc_domain.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>

#include "core/base/identity.hpp"

namespace weft::verbs {
namespace {

Descriptor open_to_read(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

std::string read_to_end(const Descriptor& file) {
  std::string text;
  char block[4096];
  for (ssize_t count = 0; (count = ::read(file.get(), block, sizeof block)) > 0;) {
    text.append(block, count);
  }
  return text;
}

/// "NAME=value" between NUL bytes, as /proc/PID/environ shows it for every process of this rank.
std::string rank_marker() {
  // The most specific first: a daemon that srun started has a SLURM_PROCID of its own.
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(name))
      return fmt::format("{0}{1}={2}{0}", '\0', name, value);
  }
  return {};
}

pid_t parent_of(pid_t process) {
  const std::string status = read_to_end(open_to_read(fmt::format("/proc/{}/status", process)));
  const std::size_t label = status.find("\nPPid:");
  if (label == std::string::npos) return 0;
  return static_cast<pid_t>(std::strtol(status.c_str() + label + 6, nullptr, 10));
}

/// The environment file, readable by its owner only, of the nearest ancestor outside this rank.
Descriptor open_launcher_entry() {
  const std::string marker = rank_marker();
  if (marker.empty()) return {};
  for (pid_t process = ::getppid(); process > 1; process = parent_of(process)) {
    Descriptor file = open_to_read(fmt::format("/proc/{}/environ", process));
    if (!file) break;
    if (('\0' + read_to_end(file)).find(marker) == std::string::npos) return file;
  }
  return {};
}

}  // namespace

Result<JobAnchor> JobAnchor::open() {
  JobAnchor anchor;
  anchor.file_ = open_launcher_entry();
  if (anchor.file_) return anchor;

  // Not TMPDIR: launchers give each rank its own.
  const std::string path = fmt::format("/tmp/weft-xrc-{}-{:016x}", ::geteuid(), job_identity());
  Descriptor file(
      ::open(path.c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
  struct stat status = {};
  if (!file || ::fstat(file.get(), &status) != 0) {
    const int error = errno;
    return fail_errno(error, fmt::format("cannot create {} to name the job's XRC domain", path));
  }
  if (status.st_uid != ::geteuid() || (status.st_mode & 077) != 0 || !S_ISREG(status.st_mode)) {
    return fail(Status::access_denied,
                "{} names the job's XRC domain but is not private to this user; remove it", path);
  }
  ::flock(file.get(), LOCK_SH);
  anchor.file_ = std::move(file);
  anchor.path_to_remove_ = path;
  return anchor;
}

JobAnchor::~JobAnchor() {
  if (!file_ || path_to_remove_.empty()) return;
  // Every holder has a shared lock, so only the last to leave gets the exclusive one.
  if (::flock(file_.get(), LOCK_EX | LOCK_NB) == 0) ::unlink(path_to_remove_.c_str());
}

std::uint64_t JobAnchor::identity() const {
  struct stat status = {};
  ::fstat(file_.get(), &status);
  const std::string boot = read_to_end(open_to_read("/proc/sys/kernel/random/boot_id"));
  return stable_hash(fmt::format("{} {} {}", boot, status.st_dev, status.st_ino));
}

Result<XrcDomain> XrcDomain::create_private(const Device& device) {
  return open(device, JobAnchor(), random_id());
}

Result<XrcDomain> XrcDomain::open_for_job(const Device& device) {
  if (!device.supports_xrc()) return create_private(device);  // Fails, and makes no file.
  auto anchor = JobAnchor::open();
  if (!anchor) return fail(anchor);
  const std::uint64_t id = anchor->identity();
  return open(device, std::move(*anchor), id == 0 ? 1 : id);
}

Result<XrcDomain> XrcDomain::open(const Device& device, JobAnchor anchor, std::uint64_t id) {
  if (!device.supports_xrc()) {
    return fail(Status::unsupported, "{} does not support XRC; use RC", device.name());
  }
  ibv_xrcd_init_attr attributes = {.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
                                   .fd = anchor.descriptor(),
                                   .oflags = O_CREAT};
  XrcDomain domain;
  domain.domain_.reset(ibv_open_xrcd(device.context(), &attributes));
  if (!domain.domain_) return device.failure(errno, "open an XRC domain");
  domain.anchor_ = std::move(anchor);
  domain.id_ = id;
  return domain;
}

void XrcDomain::close(ibv_xrcd* domain) { ibv_close_xrcd(domain); }

}  // namespace weft::verbs
