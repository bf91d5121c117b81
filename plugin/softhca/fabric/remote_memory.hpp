// Checking keys, and reaching the memory behind them, in this process or another.
#pragma once

#include <sys/uio.h>

#include <span>

#include "plugin/softhca/fabric/process.hpp"

namespace weft::soft {

/// A message's place in one process's memory. It has room for a header before a full list.
class Segments {
 public:
  void add(const void* address, std::size_t length) {
    if (length == 0) return;
    parts_[count_++] = {const_cast<void*>(address), length};
    length_ += length;
  }
  std::span<const iovec> parts() const { return {parts_.data(), count_}; }
  std::size_t length() const { return length_; }

  Segments slice(std::size_t offset, std::size_t length) const;
  void gather(std::byte* destination) const;
  void scatter(const std::byte* source, std::size_t offset, std::size_t length) const;

 private:
  std::size_t count_ = 0;
  std::size_t length_ = 0;
  std::array<iovec, max_scatter_entries + 2> parts_;
};

inline constexpr std::uint32_t key_generation_bits = 8;

/// Adds the memory that `entry` names to `segments`. Returns null, or why access is refused.
inline const char* resolve_entry(const Process& owner, std::uint32_t protection_domain,
                                 const ibv_sge& entry, std::uint32_t access, Segments& segments) {
  if (entry.length == 0) return nullptr;
  const Region& region = owner.regions[(entry.lkey >> key_generation_bits) % max_regions];
  if (entry.lkey == 0 || region.key.load(std::memory_order_acquire) != entry.lkey) {
    return "the key names no memory region";
  }
  if (region.protection_domain != protection_domain) {
    return "the memory region is in another protection domain";
  }
  const std::uint64_t offset = entry.addr - region.iova;
  if (offset > region.length || entry.length > region.length - offset) {
    return "the range lies outside the memory region";
  }
  if ((region.access & access) != access) return "the memory region lacks the access right";
  segments.add(reinterpret_cast<void*>(region.address + offset), entry.length);
  return nullptr;
}

inline const char* resolve_entries(const Process& owner, std::uint32_t protection_domain,
                                   std::span<const ibv_sge> entries, std::uint32_t access,
                                   Segments& segments) {
  for (const ibv_sge& entry : entries) {
    if (const char* why = resolve_entry(owner, protection_domain, entry, access, segments)) {
      return why;
    }
  }
  return nullptr;
}

enum class Direction : std::uint8_t { read, write };
enum class Transfer : std::uint8_t { done, unmapped, target_gone };

/// Copies between equally long `local` and `remote`. The caller holds the target's lock.
Transfer transfer(Process& target, Direction direction, const Segments& local,
                  const Segments& remote);

/// Makes the copies that other processes may not make themselves, for as long as `self` lives.
[[noreturn]] void serve_mailbox(Process& self);

}  // namespace weft::soft
