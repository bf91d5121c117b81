// XRC domains. One is named by its device and a file's inode, and lasts while anyone has it open.
#include <sys/stat.h>

#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

constexpr std::uint64_t named_domain = std::uint64_t{1} << 63;

/// Finds the domain's number. Returns zero or an error number.
int identify_domain(std::uint32_t device, const ibv_xrcd_init_attr& wanted, std::uint64_t& number) {
  const bool may_create = (wanted.oflags & O_CREAT) != 0;
  if (wanted.fd == -1) {
    number = ++fabric().next_identifier;
    return may_create ? 0 : refuse(EINVAL, "ibv_open_xrcd: a private domain needs O_CREAT");
  }
  struct stat file {};
  if (fstat(wanted.fd, &file) != 0) return refuse(EBADF, "ibv_open_xrcd: the file is not open");
  number = named_domain | (file.st_dev * 0x9E3779B97F4A7C15 + file.st_ino);
  reap_dead_processes();
  const bool exists = is_claimed(ClaimKind::xrc_domain, device, number);
  if (!exists && !may_create) return refuse(EAGAIN, "ibv_open_xrcd: the file has no domain yet");
  if (exists && (wanted.oflags & O_EXCL) != 0) {
    return refuse(EINVAL, "ibv_open_xrcd: O_EXCL, but the file already has a domain");
  }
  return 0;
}

}  // namespace

ibv_xrcd* open_xrc_domain(ibv_context* context, ibv_xrcd_init_attr* wanted) {
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  if (!family().xrc) return refuse(EOPNOTSUPP, "the device has no XRC");
  if (wanted->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    return refuse(EINVAL, "ibv_open_xrcd: it needs a descriptor and flags");
  }
  const std::uint32_t device = call.context.device_index;
  const FabricLock lock;
  std::uint64_t number = 0;
  if (const int error = identify_domain(device, *wanted, number)) return Failure{error};
  Claim* claim = add_claim({ClaimKind::xrc_domain, call.driver.process->index, device, number});
  if (claim == nullptr) return refuse(ENOMEM, "ibv_open_xrcd: too many domains");
  ++call.driver.objects(ObjectKind::xrcd);
  return new XrcDomain{{context}, claim, Descriptor(fcntl(wanted->fd, F_DUPFD_CLOEXEC, 0)), 0};
}

int close_xrc_domain(ibv_xrcd* xrcd) {
  const Call call(xrcd->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto* domain = static_cast<XrcDomain*>(xrcd);
  if (domain->users != 0) return refuse(EBUSY, "ibv_close_xrcd: a QP or an SRQ still uses it");
  const FabricLock lock;
  drop_claim(*domain->claim);
  call.driver.objects(ObjectKind::xrcd) -= 1;
  delete domain;
  return 0;
}

}  // namespace weft::soft
