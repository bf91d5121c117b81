#include "core/lane/shm_lane.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <bit>

namespace weft::lane {
namespace {

constexpr std::size_t max_polled_rings = 8;
/// So that a few stalled receivers cannot take the whole pool.
constexpr std::uint32_t max_loans = shm::pool_buffers / 4;
/// Seeing which loans are over costs a cache miss, so a few short ones are left to add up.
constexpr std::uint32_t unchecked_loans = 4;
constexpr std::uint32_t frames_per_timing = 16;
constexpr Duration grace_period = std::chrono::microseconds(500);
constexpr Duration review_period = std::chrono::milliseconds(1);

void set_flag(shm::Segment& segment, std::uint32_t ring) {
  segment.flagged[ring / 64].fetch_or(std::uint64_t{1} << (ring % 64));
  segment.flagged_words.fetch_or(std::uint64_t{1} << (ring / 64));
}

/// `call(local, remote)` gives the bytes that it moved, which are at most 2 GiB.
template <typename Call>
bool copy_all(iovec local, std::uint64_t remote, Call call) {
  while (local.iov_len != 0) {
    const ssize_t moved = call(local, remote);
    if (moved <= 0) return false;
    local = {static_cast<std::byte*>(local.iov_base) + moved, local.iov_len - moved};
    remote += moved;
  }
  return true;
}

}  // namespace

void ShmLane::flag(ShmLink& link) {
  set_flag(*link.segment, link.outbound_ring);
  if (link.segment->sleeping.load() && link.segment->sleeping.exchange(false)) {
    ring_doorbell(link);
  }
}

void ShmLane::flag_own(std::uint32_t ring) { set_flag(*segment_, ring); }

void ShmLane::reclaim(ShmLink& link) {
  if (link.loans.empty()) return;
  const std::uint32_t consumed = link.writer.consumed();
  while (!link.loans.empty() &&
         static_cast<std::int32_t>(consumed - link.loans.front().until) >= 0) {
    free_buffers_.push_back(link.loans.pop().buffer);
  }
}

bool ShmLane::can_lend(ShmLink& link, std::size_t size) {
  if (link.loans.size() >= unchecked_loans || size >= CopyGauge::least_limit) reclaim(link);
  if (link.loans.size() >= max_loans) return false;
  if (free_buffers_.empty()) {
    for (ShmLink* other : by_ring_) {
      if (other != nullptr) reclaim(*other);
    }
  }
  return !free_buffers_.empty();
}

Frame ShmLane::reserve(ShmLink& link, FrameRequest request) {
  const std::size_t wanted = request.size;
  reserved_in_pool_ =
      wanted > std::min(link.writer.max_in_place(), longest_in_ring) && can_lend(link, wanted);
  if (reserved_in_pool_) {
    if (link.writer.reserve(1) == nullptr) return {};
    reserved_offset_ = -request.header_size % shm::cell_size / 8 * 8;
    const bool is_timed =
        wanted >= CopyGauge::least_limit && ++long_frames_ % frames_per_timing == 0;
    reserved_at_ = is_timed ? Clock::now() : never;
    return {segment_->pool[free_buffers_.back()].data() + reserved_offset_,
            std::min(wanted, shm::pool_buffer_size - reserved_offset_)};
  }
  // Loans come back soon. Without any, the ring alone must do: others may never return theirs.
  if (wanted > link.writer.max_in_place() && !link.loans.empty()) return {};
  const std::size_t size = std::min(wanted, link.writer.max_in_place());
  std::byte* room = link.writer.reserve(shm::cells_for(size));
  return room == nullptr ? Frame{} : Frame{room, size};
}

void ShmLane::commit(ShmLink& link, std::size_t size) {
  const auto frame_size = static_cast<std::uint16_t>(size);
  if (reserved_in_pool_) {
    const std::uint16_t buffer = free_buffers_.back();
    free_buffers_.pop_back();
    link.writer.commit({frame_size, shm::place_in_pool(buffer, reserved_offset_)}, 1);
    link.loans.push({link.writer.position(), buffer});
    ShmLink* last_reader = std::exchange(last_readers_[buffer], &link);
    if (reserved_at_ != never && last_reader != nullptr && size >= CopyGauge::least_limit) {
      last_reader->gauge.note(size, Clock::now() - reserved_at_);
    }
  } else {
    link.writer.commit({frame_size, shm::Cell::in_place}, shm::cells_for(size));
  }
  notify(link);
}

void ShmLane::on_malformed(ShmLink& link) {
  if (std::exchange(link.malformed, true)) return;
  ++statistics_.dropped_malformed;
  report(link, ShmEvent::Kind::broken,
         "it wrote a malformed record to shared memory; look for memory corruption in it");
}

void ShmLane::poll_flagged(FrameSink& visit) {
  std::uint64_t words = segment_->flagged_words.exchange(0);
  // Each scan starts elsewhere, so that the same rings do not always come first.
  const int turn = static_cast<int>(first_word_++ % 64);
  for (words = std::rotr(words, turn); words != 0; words &= words - 1) {
    const std::uint32_t word = (std::countr_zero(words) + turn) % 64;
    for (std::uint64_t bits = std::rotr(segment_->flagged[word].exchange(0), turn); bits != 0;
         bits &= bits - 1) {
      const std::uint32_t ring = 64 * word + (std::countr_zero(bits) + turn) % 64;
      ShmLink* link = ring < by_ring_.size() ? by_ring_[ring] : nullptr;
      if (link == nullptr || link->state != ShmLink::State::attached) continue;
      read(*link, visit);
      if (!link->polled && polled_.size() < max_polled_rings) {
        link->polled = true;
        polled_.push_back(link);
      }
      if (link->polled) {
        link->unwatched_at = never;
        link->reader.watch(true);
      } else {
        crowded_ = true;
        if (link->reader.ready()) flag_own(ring);
      }
    }
  }
}

void ShmLane::unwatch(ShmLink& link, Time now) {
  if (link.unwatched_at != never) return;
  link.reader.watch(false);
  link.unwatched_at = now;
}

// While senders wait for a place among the polled, the idle lose theirs sooner.
void ShmLane::review_polled(Time now) {
  crowded_ = false;
  next_review_ = now + review_period;
  for (ShmLink* link : polled_) {
    const std::uint32_t position = link->reader.position();
    if (std::exchange(link->position_at_review, position) == position) unwatch(*link, now);
  }
}

void ShmLane::tick(Time now) {
  if (!attaching_.empty()) {
    for (ShmLink* link : std::vector(attaching_)) advance(*link);
  }
  if (crowded_ && now >= next_review_) review_polled(now);
  std::erase_if(polled_, [&](ShmLink* link) {
    if (link->unwatched_at == never || now < link->unwatched_at + grace_period) return false;
    if (link->reader.ready()) flag_own(link->inbound_ring);
    link->polled = false;
    return true;
  });
}

void ShmLane::housekeep(Time now) {
  segment_->heartbeat.fetch_add(1, std::memory_order_relaxed);
  std::vector<ShmLink*> gone;
  for (ShmLink* link : by_ring_) {
    if (link == nullptr) continue;
    if (is_gone(*link) || link->is_abandoned()) gone.push_back(link);
    if (link->state != ShmLink::State::attached) continue;
    if (link->reader.ready()) flag_own(link->inbound_ring);
    const std::uint32_t heartbeat = link->segment->heartbeat.load(std::memory_order_relaxed);
    link->heard |= std::exchange(link->heartbeat, heartbeat) != heartbeat;
    const std::uint32_t position = link->reader.position();
    if (std::exchange(link->position_at_housekeeping, position) == position && link->polled) {
      unwatch(*link, now);
    }
  }
  // What a peer sent before it went, its segment included, must still be read.
  if (!gone.empty()) serve_socket();
  for (ShmLink* link : gone) {
    const bool attached = link->state == ShmLink::State::attached;
    if (link->state == ShmLink::State::ended || (attached && link->reader.ready())) continue;
    const char* reason = "its process has ended; look for its own error message or signal";
    if (attached && link->segment->closed.load()) reason = "it has closed its endpoint";
    report(*link, ShmEvent::Kind::gone, link->is_abandoned() ? given_up : reason);
  }
}

Time ShmLane::prepare_sleep(Time now) {
  for (ShmLink* link : polled_) unwatch(*link, now);
  segment_->sleeping.store(true);
  if (segment_->flagged_words.load() != 0) return now;
  if (!polled_.empty()) return now + grace_period;
  return attaching_.empty() ? never : now + std::chrono::milliseconds(10);
}

void ShmLane::wake() { segment_->sleeping.store(false, std::memory_order_relaxed); }

// A process may drop its rights, or become undumpable, long after the probe.
bool ShmLane::note_failed_copy(ShmLink& link) {
  if (link.can_copy && (errno == EPERM || errno == ENOSYS)) give_up_single_copy(link, errno);
  return false;
}

bool ShmLane::copy_from(ShmLink& link, void* local, std::uint64_t remote, std::size_t size) {
  const auto read = [&](const iovec& into, std::uint64_t from) {
    const iovec far{reinterpret_cast<void*>(from), into.iov_len};
    return ::process_vm_readv(link.process, &into, 1, &far, 1, 0);
  };
  if (!copy_all({local, size}, remote, read)) return note_failed_copy(link);
  // Once it has closed its endpoint or given up on us, the peer may have put other data there.
  return !link.segment->closed.load() && !link.is_abandoned();
}

bool ShmLane::copy_to(ShmLink& link, const void* local, std::uint64_t remote, std::size_t size,
                      std::optional<std::uint64_t> epoch) {
  constexpr std::size_t longest_call = 16 << 20;  // The peer may have to wait for one.
  const auto write = [&](const iovec& from, std::uint64_t into) -> ssize_t {
    errno = 0;
    const iovec* far = link.writer.aim_copy(into, std::min(from.iov_len, longest_call));
    if (far == nullptr || (epoch && *epoch != link.writer.grant_epoch())) return 0;
    return ::process_vm_writev(link.process, &from, 1, far, 1, 0);
  };
  if (epoch) link.writer.begin_write(*epoch);
  const bool copied = copy_all({const_cast<void*>(local), size}, remote, write);
  if (epoch) link.writer.end_write();
  return copied || note_failed_copy(link);
}

std::uint32_t ShmLane::issue_ticket() {
  const std::uint32_t ticket = ++last_ticket_;
  auto& slot = segment_->slot_of(ticket);
  __builtin_prefetch(&segment_->slot_of(ticket + 1), 1);
  if (slot.load(std::memory_order_relaxed) != 0) return 0;
  slot.store(ticket, std::memory_order_release);
  return ticket;
}

bool ShmLane::claim_ticket(shm::Segment& issuer, std::uint32_t ticket) {
  return ticket != 0 && issuer.slot_of(ticket).compare_exchange_strong(ticket, 0);
}

}  // namespace weft::lane
