// What the devices and the kernel offer.
#include <fcntl.h>
#include <fmt/core.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "tools/weft/display.hpp"
#include "tools/weft/doctor/checks.hpp"
#include "tools/weft/doctor/isolated.hpp"

namespace weft::tool::doctor {
namespace {

constexpr std::uint32_t largest_mtu = 4096;

Finding port_finding(const PortDescription& port) {
  if (!port.problem.empty()) {
    return {"port", Severity::warning, port.problem,
            "If this port is not meant to be in use, nothing: Weft passes it over."};
  }
  return {"port", Severity::ok,
          fmt::format("{} is active: {}, {} Gb/s", port.name,
                      port.is_ethernet ? "RoCE" : "InfiniBand", port.gigabits_per_second)};
}

Finding gid_finding(const PortDescription& port) {
  const std::string gid = to_string(port.gid);
  if (port.is_ethernet && gid.starts_with("fe80:")) {
    return {"gid", Severity::warning,
            fmt::format("{} uses the link-local GID {}, which no router forwards", port.name, gid),
            "Give the port's network interface an IP address."};
  }
  return {"gid", Severity::ok, fmt::format("{} has a GID that peers can reach", port.name)};
}

Finding mtu_finding(const PortDescription& port) {
  const std::string text = fmt::format("{} has an MTU of {}", port.name, port.mtu);
  if (port.mtu >= largest_mtu) return {"mtu", Severity::ok, text};
  return {
      "mtu", port.mtu < 1024 ? Severity::warning : Severity::note, text,
      port.is_ethernet
          ? "For 4096, which is faster, raise the Ethernet MTU to 4200 on all hosts and switches."
          : "For 4096, which is faster, raise the MTU in the switches and the subnet manager."};
}

Finding no_port_finding(const Error& error, const Settings& settings) {
  if (!settings.lanes.ud && !settings.lanes.rc && !settings.lanes.xrc) {
    return {"device", Severity::note, "no port is usable, and FI_WEFT_LANES asks for none"};
  }
  if (error.status == Status::not_found) {
    return {
        "device", Severity::failure, "this host has no RDMA device, so jobs cannot leave it",
        "Load the HCA's driver and ib_uverbs, and install ibverbs-providers; `ibv_devices` must "
        "list it. Without hardware, use `weft soft`, or set FI_WEFT_LANES=shm for one node."};
  }
  return {"device", Severity::failure, error.message,
          "Bring a port up, or correct the setting that is named; `weft info` shows all ports."};
}

/// Zero, or why the kernel will not report unmapped memory.
int userfaultfd_error() {
  long descriptor = ::syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
  if (descriptor < 0 && errno == EINVAL) descriptor = ::syscall(SYS_userfaultfd, O_CLOEXEC);
  if (descriptor < 0) return errno;
  uffdio_api api{.api = UFFD_API};
  const bool able = ::ioctl(static_cast<int>(descriptor), UFFDIO_API, &api) == 0 &&
                    (api.features & UFFD_FEATURE_EVENT_UNMAP) != 0 &&
                    (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) != 0;
  ::close(static_cast<int>(descriptor));
  return able ? 0 : EOPNOTSUPP;
}

}  // namespace

Findings check_ports(const Settings& settings) {
  const Result<PortSurvey> survey = survey_ports(settings);
  if (!survey) return {no_port_finding(survey.error(), settings)};
  Findings findings;
  for (const PortDescription& port : survey->ports) findings.push_back(port_finding(port));
  if (!survey->chosen) {
    findings.push_back(no_port_finding(survey->chosen.error(), settings));
    return findings;
  }
  const PortDescription& port = survey->ports[*survey->chosen];
  findings.push_back(
      {"device", Severity::ok, fmt::format("using {} ({})", port.name, port.verdict)});
  findings.push_back(gid_finding(port));
  findings.push_back(mtu_finding(port));
  return findings;
}

Finding check_locked_memory(bool has_port) {
  constexpr rlim_t needed = 2 << 20;
  constexpr rlim_t ample = 1 << 30;
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY)
    return {"memlock", Severity::ok, "locked memory is unlimited"};
  const std::string text = "locked memory (`ulimit -l`) is limited to " + size_text(limit.rlim_cur);
  if (limit.rlim_cur >= ample) return {"memlock", Severity::ok, text};
  if (!has_port) return {"memlock", Severity::note, text + ", which matters only with an HCA"};
  const bool too_little = limit.rlim_cur < needed;
  return {"memlock", too_little ? Severity::failure : Severity::warning,
          text + (too_little ? ", and a process needs up to 2 MiB to start"
                             : ", so long messages are copied instead of read in place"),
          "Put `* - memlock unlimited` in /etc/security/limits.conf, and LimitMEMLOCK=infinity in "
          "the batch daemon's systemd unit; for a container, use --ulimit memlock=-1."};
}

Finding check_userfaultfd(const Settings& settings) {
  const Severity loss = settings.registration_cache > 0 ? Severity::warning : Severity::note;
  if (utsname system{}; ::uname(&system) == 0 && ::strverscmp(system.release, "5.15") < 0) {
    return {"userfaultfd", loss,
            fmt::format("under Linux {} a cached registration could go stale, so each long message "
                        "is copied or registers its buffer anew",
                        std::string_view(system.release)),
            "The cache needs Linux 5.15. FI_WEFT_REGISTRATION_CACHE=0 accepts the loss."};
  }
  const int error = userfaultfd_error();
  if (error == 0) return {"userfaultfd", Severity::ok, "registrations can be cached"};
  return {"userfaultfd", loss,
          fmt::format("userfaultfd in write-protect mode is not available ({}), so each long "
                      "message is copied or registers its buffer anew",
                      std::strerror(error)),
          "Allow userfaultfd in the container's seccomp profile. "
          "FI_WEFT_REGISTRATION_CACHE=0 accepts the loss."};
}

Finding check_single_copy(const Settings& settings) {
  // A child copies from its parent: like a sibling rank, that is no descendant of its own.
  const pid_t parent = ::getpid();
  const int error = run_isolated([parent] {
                      char byte = 0;
                      const iovec place{&byte, 1};
                      const bool copied =
                          ::process_vm_readv(parent, &place, 1, &place, 1, 0) == 1 &&
                          ::process_vm_writev(parent, &place, 1, &place, 1, 0) == 1;
                      return copied ? 0 : errno;
                    }).value_or(EPERM);
  if (error == 0) return {"process_vm", Severity::ok, "ranks can copy from each other's memory"};
  return {
      "process_vm", settings.single_copy ? Severity::warning : Severity::note,
      fmt::format("process_vm_readv or process_vm_writev is denied ({}), so shm copies long "
                  "messages twice",
                  std::strerror(error)),
      "Set kernel.yama.ptrace_scope=0, and allow both calls in the container's seccomp profile. "
      "FI_WEFT_SINGLE_COPY=off accepts the loss."};
}

}  // namespace weft::tool::doctor
