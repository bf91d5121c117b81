#include "core/memory/mapping_table.hpp"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <ctime>
#include <vector>

#include "core/memory/shared_memory.hpp"
#include "core/verbs/handle.hpp"

namespace weft::memory {
namespace {

constexpr Duration most_credit = std::chrono::milliseconds(200);
constexpr int time_per_credit = 20;
constexpr Duration unwatched_lifetime = std::chrono::seconds(1);

struct ListedMapping {
  AddressRange range;
  bool is_private = false;
  std::uint64_t inode = 0;
};

/// The mappings that overlap `range`, in order.
std::vector<ListedMapping> mappings_in(AddressRange range) {
  const verbs::Handle<std::FILE, ::fclose> maps(std::fopen("/proc/self/maps", "re"));
  std::vector<ListedMapping> found;
  AddressRange mapping;
  char sharing = 0;
  std::uint64_t inode = 0;
  while (maps && mapping.end < range.end &&
         std::fscanf(maps.get(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64 "%*[^\n]",
                     &mapping.begin, &mapping.end, &sharing, &inode) == 4) {
    if (mapping.overlaps(range)) found.push_back({mapping, sharing == 'p', inode});
  }
  return found;
}

/// Libraries do not count, since they can be unloaded.
bool is_of_the_program(AddressRange range) {
  const auto look_at_first = [](dl_phdr_info* program, std::size_t, void* sought) {
    const AddressRange mapping = *static_cast<const AddressRange*>(sought);
    const bool found = std::any_of(
        program->dlpi_phdr, program->dlpi_phdr + program->dlpi_phnum, [&](const auto& segment) {
          const std::uintptr_t begin = program->dlpi_addr + segment.p_vaddr;
          return segment.p_type == PT_LOAD && mapping.overlaps({begin, begin + segment.p_filesz});
        });
    return found ? 1 : -1;
  };
  return ::dl_iterate_phdr(look_at_first, &range) == 1;
}

Duration thread_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

bool MappingTable::may_read(Time now) {
  credit_ =
      std::min(credit_ + (now - std::exchange(credited_, now)) / time_per_credit, most_credit);
  return credit_ > Duration{};
}

// Watching part of a mapping would split it, and the host's mremap fails on a split mapping.
void MappingTable::learn(AddressRange range, Time now) {
  const Duration start = thread_time();
  std::erase_if(known_, [&](const auto& entry) { return entry.second.expires <= now; });
  for (const ListedMapping& mapping : mappings_in(range)) {
    const bool goes_by_unmapping =
        mapping.is_private ? mapping.inode == 0 : is_own_shared_file(mapping.inode);
    const bool is_watched = goes_by_unmapping
                                ? monitor_.watch(mapping.range)
                                : mapping.is_private && is_of_the_program(mapping.range);
    on_changed(mapping.range);
    known_[mapping.range.begin] = {mapping.range.end, is_watched,
                                   is_watched ? never : now + unwatched_lifetime};
  }
  credit_ -= thread_time() - start;
}

std::optional<AddressRange> MappingTable::watch(AddressRange range) {
  const Time now = Clock::now();
  for (const bool has_read : {false, true}) {
    auto next = known_.upper_bound(range.begin);
    if (next != known_.begin()) --next;
    AddressRange around{next == known_.end() ? range.begin : next->first, range.begin};
    for (; next != known_.end() && next->first <= around.end && next->second.end > around.end &&
           next->second.expires > now;
         ++next) {
      if (!next->second.is_watched) return std::nullopt;
      around.end = next->second.end;
      if (around.end >= range.end) return around;
    }
    if (has_read || !may_read(now)) break;
    learn(range, now);
  }
  return std::nullopt;
}

void MappingTable::on_changed(AddressRange range) {
  const auto after = known_.lower_bound(range.end);
  while (after != known_.begin() && std::prev(after)->second.end > range.begin) {
    known_.erase(std::prev(after));
  }
}

}  // namespace weft::memory
