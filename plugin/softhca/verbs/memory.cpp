// Protection domains and memory regions.
#include <sys/mman.h>

#include "plugin/softhca/fabric/timing.hpp"
#include "plugin/softhca/verbs/operations.hpp"

namespace weft::soft {
namespace {

constexpr unsigned known_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
    IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;

std::atomic<bool> fork_protected = false;
std::atomic<bool> ever_registered = false;

int check_access(unsigned access) {
  if ((access & ~known_access) != 0) {
    return refuse(EOPNOTSUPP, "ibv_reg_mr: access flags %#x are not supported", access);
  }
  const bool remotely_written =
      (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  if (remotely_written && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return refuse(EINVAL, "ibv_reg_mr: remote write and atomic access need local write access");
  }
  return 0;
}

int check_memlock(const Driver& driver, std::uint64_t bytes) {
  if (fabric().faults.registration_fails) return refuse(ENOMEM, "ibv_reg_mr: made to fail");
  const std::uint64_t limit = fabric().configuration.memlock;
  const std::uint64_t pinned = driver.counters().registered_bytes.current;
  if (bytes <= limit - pinned) return 0;
  return refuse(ENOMEM, "ibv_reg_mr: %lu bytes on top of %lu exceed the memlock limit of %lu",
                bytes, pinned, limit);
}

/// Faults the pages in as pinning does, which also proves that they are mapped and writable.
bool touch_pages(std::uint64_t start, std::uint64_t bytes, bool writable) {
  static const bool can_populate = madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
  void* pages = reinterpret_cast<void*>(start);
  if (!can_populate) return msync(pages, bytes, MS_ASYNC) == 0;
  return madvise(pages, bytes, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

/// Zero if the table is full. A slot's key changes with each use, so that a stale one fails.
std::uint32_t take_key(Driver& driver) {
  constexpr std::uint32_t generations = 1U << key_generation_bits;
  if (!driver.free_keys.empty()) {
    const std::uint32_t last = driver.free_keys.back();
    driver.free_keys.pop_back();
    return last - last % generations + (last + 1) % generations;
  }
  if (driver.used_region_slots == max_regions - 1) return 0;
  return ++driver.used_region_slots * generations + driver.process->index * 37 % generations;
}

Region& region_of(const Driver& driver, std::uint32_t key) {
  return driver.process->regions[key >> key_generation_bits];
}

/// Keeps the processor busy, as the kernel would, while the HCA goes on.
void spend(Nanoseconds time, Call& call) {
  call.lock.unlock();
  for (const Nanoseconds end = now() + time; now() < end;) {
  }
  call.lock.lock();
}

void count_registration(Driver& driver, std::uint64_t bytes) {
  ever_registered = true;
  fabric().registered_bytes.raise(bytes);
  driver.counters().registered_bytes.raise(bytes);
  ++driver.counters().registrations;
  ++driver.objects(ObjectKind::mr);
}

}  // namespace

void lose_registrations_to_child(Driver& driver) {
  if (!fabric().configuration.needs_fork_init || fork_protected) return;
  explain("fork without ibv_fork_init: the process's memory regions no longer work");
  for (std::uint32_t slot = 1; slot <= driver.used_region_slots; ++slot) {
    driver.process->regions[slot].key = 0;
  }
}

}  // namespace weft::soft

using namespace weft::soft;

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const Call call(context);
  if (call.error != 0) return Failure{call.error};
  ++call.driver.objects(ObjectKind::pd);
  return new ProtectionDomain{{context, static_cast<std::uint32_t>(++fabric().next_identifier)}, 0};
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const Call call(pd->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto* domain = static_cast<ProtectionDomain*>(pd);
  if (domain->users != 0) return refuse(EBUSY, "ibv_dealloc_pd: %u objects use it", domain->users);
  call.driver.objects(ObjectKind::pd) -= 1;
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                         unsigned access) {
  Call call(pd->context);
  if (call.error != 0) return Failure{call.error};
  if (const int error = check_access(access)) return Failure{error};
  const std::uint64_t page = getpagesize();
  const auto start = reinterpret_cast<std::uint64_t>(address);
  if (length == 0 || start > unlimited - page || length > unlimited - page - start) {
    return refuse(EINVAL, "ibv_reg_mr: a length of %zu is not valid", length);
  }
  const std::uint64_t bytes = (start % page + length + page - 1) / page * page;
  if (const int error = check_memlock(call.driver, bytes)) return Failure{error};
  call.lock.unlock();
  const bool mapped =
      touch_pages(start - start % page, bytes, (access & IBV_ACCESS_LOCAL_WRITE) != 0);
  call.lock.lock();
  if (!mapped) return refuse(EFAULT, "ibv_reg_mr: %p is unmapped or lacks the rights", address);
  if (fabric().configuration.timed) spend(registration_time(bytes), call);
  if (const int error = check_memlock(call.driver, bytes)) return Failure{error};
  const std::uint32_t key = take_key(call.driver);
  if (key == 0) return refuse(ENOMEM, "ibv_reg_mr: the process has too many regions");

  Region& region = region_of(call.driver, key);
  region.protection_domain = pd->handle;
  region.access = access;
  region.iova = iova;
  region.address = start;
  region.length = length;
  region.key = key;
  count_registration(call.driver, bytes);
  if ((access & IBV_ACCESS_RELAXED_ORDERING) == 0) ++call.driver.counters().ordered_regions;
  ++static_cast<ProtectionDomain*>(pd)->users;
  return new MemoryRegion{{pd->context, pd, address, length, key, key, key}, bytes};
}

ibv_mr*(ibv_reg_mr_iova)(ibv_pd* pd, void* address, std::size_t length, std::uint64_t iova,
                         int access) {
  return ibv_reg_mr_iova2(pd, address, length, iova, access);
}

ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* address, std::size_t length, int access) {
  return ibv_reg_mr_iova2(pd, address, length, reinterpret_cast<std::uint64_t>(address), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
  const Call call(mr->context, Call::teardown);
  if (call.error != 0) return call.error;
  auto* region = static_cast<MemoryRegion*>(mr);
  Driver& driver = call.driver;
  {
    // No one touches the memory once this returns.
    const ProcessLock lock(*driver.process);
    region_of(driver, mr->handle).key = 0;
  }
  driver.free_keys.push_back(mr->handle);
  driver.counters().registered_bytes.lower(region->pinned_bytes);
  fabric().registered_bytes.lower(region->pinned_bytes);
  driver.objects(ObjectKind::mr) -= 1;
  --static_cast<ProtectionDomain*>(mr->pd)->users;
  delete region;
  return 0;
}

ibv_fork_status ibv_is_fork_initialized() {
  if (!attach_once() || !fabric().configuration.needs_fork_init) return IBV_FORK_UNNEEDED;
  return fork_protected ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init() {
  if (ibv_is_fork_initialized() != IBV_FORK_DISABLED) return 0;
  if (ever_registered) return refuse(EINVAL, "ibv_fork_init: memory is already registered");
  fork_protected = true;
  return 0;
}
