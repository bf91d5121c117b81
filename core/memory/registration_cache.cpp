#include "core/memory/registration_cache.hpp"

#include <chrono>
#include <limits>

#include "core/base/log.hpp"
#include "weft/settings.hpp"

namespace weft::memory {
namespace {

/// Each region takes a slot in the HCA that all the node's processes share.
constexpr std::size_t most_idle_registrations = 4096;

}  // namespace

std::shared_ptr<RegistrationCache> RegistrationCache::of(
    const std::shared_ptr<verbs::Device>& device) {
  static std::mutex mutex;
  // Never destroyed: other threads may open endpoints while the process exits.
  static auto& caches = *new std::map<const verbs::Device*, std::weak_ptr<RegistrationCache>>;
  const std::lock_guard lock(mutex);
  auto& known = caches[device.get()];
  auto cache = known.lock();
  if (!cache || cache->is_inherited()) {
    known = cache = create(device, process_settings().value_or(Settings{}).registration_cache);
  }
  return cache;
}

std::shared_ptr<RegistrationCache> RegistrationCache::create(std::shared_ptr<verbs::Device> device,
                                                             std::size_t capacity) {
  // In a forked child, deregistering would take the regions away from the parent.
  return {new RegistrationCache(std::move(device), capacity), [](RegistrationCache* cache) {
            if (!cache->is_inherited()) delete cache;
          }};
}

RegistrationCache::RegistrationCache(std::shared_ptr<verbs::Device> device, std::size_t capacity)
    : device_(std::move(device)),
      capacity_(capacity),
      relaxed_ordering_(process_settings().value_or(Settings{}).relaxed_ordering
                            ? IBV_ACCESS_RELAXED_ORDERING
                            : 0) {}

RegistrationCache::~RegistrationCache() { release_idle(); }

Result<Registration> RegistrationCache::acquire(const void* address, std::size_t size, Use use) {
  if (size == 0) return Registration();
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const AddressRange range{begin, begin + size};
  if (range.end < range.begin) {
    return fail(Status::invalid_argument, "a buffer of {} bytes at {:#x} passes the end of memory",
                size, begin);
  }
  if (is_inherited()) {
    return fail(Status::invalid_state,
                "a forked child cannot register memory through its parent's endpoint on {}",
                device_->name());
  }

  const std::lock_guard lock(mutex_);
  const bool cacheable = size <= capacity_ && start_monitoring() && monitor_->settle();
  forget_changed();
  if (Entry* entry = cacheable ? find(range, use) : nullptr) {
    ++counters_.hits;
    if (entry->users == 0) idle_.erase(idle_.iterator_to(*entry));
    return Registration(shared_from_this(), *entry);
  }

  ++counters_.misses;
  // Watching comes first, so that no change falls between the two.
  const auto watched = cacheable ? mappings_->watch(range) : std::nullopt;
  AddressRange pinned = watched ? widen(range, use, *watched) : range;
  const bool is_wider = pinned.size() != size;
  auto region = is_wider ? pin(pinned, use) : pin_or_evict(range, use);
  if (!region && is_wider) region = pin_or_evict(pinned = range, use);
  if (!region) return fail(region);
  Entry& entry = *new Entry{{}, pinned, use, std::move(*region)};
  Registration registration(shared_from_this(), entry);
  if (watched) insert(entry);
  return registration;
}

Result<Registration> RegistrationCache::acquire_alone(const void* address, std::size_t size,
                                                      Use use) {
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  const AddressRange range{begin, begin + size};
  const std::lock_guard lock(mutex_);
  auto region = pin_or_evict(range, use);
  if (!region) return fail(region);
  return Registration(shared_from_this(), *new Entry{{}, range, use, std::move(*region)});
}

bool RegistrationCache::pays_to_register(std::size_t size) {
  if (size >= least_uncached_size) return true;
  if (size > capacity_ || is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  return start_monitoring();
}

bool RegistrationCache::release_idle() {
  if (is_inherited()) return false;
  const std::lock_guard lock(mutex_);
  return evict(std::numeric_limits<std::size_t>::max());
}

RegistrationCache::Counters RegistrationCache::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

// Put off until the first large message, since many jobs never send one.
bool RegistrationCache::start_monitoring() {
  if (std::exchange(monitor_sought_, true)) return monitor_ != nullptr;
  const auto monitor = UnmapMonitor::of_process();
  if (!monitor) {
    fall_back("registration_cache",
              fmt::format("{}, so messages below {} KiB are copied and larger ones register their "
                          "buffers every time, which is slower. The cache needs Linux 5.15 and "
                          "userfaultfd with its write-protect mode (check the container's seccomp "
                          "profile); FI_WEFT_REGISTRATION_CACHE=0 silences this",
                          monitor.error().message, least_uncached_size >> 10));
    return false;
  }
  monitor_ = *monitor;
  mappings_.emplace(*monitor_);
  // Without this, memory that the application frees would stay pinned until its next message.
  retry_watch_ = service::Watch(-1, [this] { forget_changed_when_free(); });
  change_signal_ = monitor_->change_signal();
  change_watch_ = service::Watch(
      change_signal_.get(), [this] { forget_changed_when_free(); }, service::Watch::Trigger::edge);
  return true;
}

RegistrationCache::Entry* RegistrationCache::find(AddressRange range, Use use) {
  Index& index = index_for(use);
  const auto after = index.upper_bound(range.begin);
  if (after == index.begin()) return nullptr;
  Entry* entry = std::prev(after)->second;
  return entry->range.end >= range.end ? entry : nullptr;
}

// A buffer that reaches out of a cached one is taken for a slice of an array that moves or grows
// that way, and gets as much again on that side.
AddressRange RegistrationCache::widen(AddressRange range, Use use, AddressRange bounds) {
  if (3 * range.size() > capacity_) return range;
  const bool grows_up = find({range.begin, range.begin + 1}, use) != nullptr;
  const bool grows_down = find({range.end - 1, range.end}, use) != nullptr;
  return {range.begin - (grows_down ? std::min(range.size(), range.begin - bounds.begin) : 0),
          range.end + (grows_up ? std::min(range.size(), bounds.end - range.end) : 0)};
}

Result<verbs::MemoryRegion> RegistrationCache::pin(AddressRange range, Use use) const {
  unsigned access = use == Use::source ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE;
  access |=
      use == Use::region ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE : relaxed_ordering_;
  return verbs::MemoryRegion::create(*device_, reinterpret_cast<void*>(range.begin), range.size(),
                                     access);
}

Result<verbs::MemoryRegion> RegistrationCache::pin_or_evict(AddressRange range, Use use) {
  for (;;) {
    auto region = pin(range, use);
    if (region || region.error().status != Status::no_resources || !evict(range.size())) {
      return region;
    }
  }
}

void RegistrationCache::insert(Entry& entry) {
  Index& index = index_for(entry.use);
  auto held = index.lower_bound(entry.range.begin);
  while (held != index.end() && held->second->range.end <= entry.range.end) {
    forget(*(held++)->second);
  }
  index.emplace_hint(held, entry.range.begin, &entry);
  entry.cached = true;
  counters_.cached_bytes += entry.range.size();
  trim();
}

void RegistrationCache::forget(Entry& entry) {
  index_for(entry.use).erase(entry.range.begin);
  entry.cached = false;
  counters_.cached_bytes -= entry.range.size();
  if (entry.users == 0)
    idle_.erase_and_dispose(idle_.iterator_to(entry), std::default_delete<Entry>());
}

void RegistrationCache::forget_changed() {
  if (monitor_ == nullptr) return;
  while (const auto changed = monitor_->next_change(next_change_)) {
    mappings_->on_changed(*changed);
    for (Index& index : indexes_) {
      const auto after = index.lower_bound(changed->end);
      while (after != index.begin() && std::prev(after)->second->range.end > changed->begin) {
        forget(*std::prev(after)->second);
      }
    }
  }
}

// The service thread must not wait while another thread pins a huge buffer.
void RegistrationCache::forget_changed_when_free() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) return forget_changed();
  retry_watch_.wake_at(Clock::now() + std::chrono::milliseconds(10));
}

bool RegistrationCache::evict(std::size_t bytes) {
  std::size_t evicted = 0;
  while (evicted < bytes && !idle_.empty()) {
    evicted += idle_.front().range.size();
    forget(idle_.front());
  }
  return evicted != 0;
}

void RegistrationCache::trim() {
  if (counters_.cached_bytes > capacity_) evict(counters_.cached_bytes - capacity_);
  if (idle_.size() > most_idle_registrations) forget(idle_.front());
}

void RegistrationCache::revoke(Entry& entry) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (entry.cached) forget(entry);
}

void RegistrationCache::release(Entry& entry) {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  if (--entry.users != 0) return;
  if (!entry.cached) return delete &entry;
  idle_.push_back(entry);
  trim();
}

}  // namespace weft::memory
