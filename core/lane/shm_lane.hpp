#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/lane/shm_link.hpp"
#include "core/lane/shm_socket.hpp"
#include "weft/settings.hpp"
#include "weft/statistics.hpp"

namespace weft::lane {

/// Frames between the processes of one node; shm_ring.hpp has the layout.
///
/// The rings of a few busy senders are polled. Any other sender flags its ring after writing to
/// it, and rings the doorbell if the receiver sleeps. A sender tests `watched` without a fence,
/// which would cost it a cache miss on every message, so a ring is polled for a grace period
/// after it stops being watched, and all rings are looked at during housekeeping.
class ShmLane {
 public:
  /// Longer frames are faster in the pool, where they are aligned and reuse the same few lines.
  static constexpr std::size_t best_in_place = 400;

  static Result<std::unique_ptr<ShmLane>> open(const EndpointAddress& self,
                                               const Settings& settings, Statistics& statistics);
  ~ShmLane();

  /// Starts attaching, unless the peer already has. An event tells how it ends.
  ShmLink& attach(const EndpointAddress& peer);
  /// Stops reading from the peer, and takes back what it holds.
  void end(ShmLink& link);

  /// Sends the frame of one cell that the caller wrote at the writer's next_frame.
  [[gnu::always_inline]] void commit_cell(ShmLink& link, std::size_t size) {
    link.writer.commit({static_cast<std::uint16_t>(size), shm::Cell::in_place}, 1);
    link.writer.look_ahead();
    notify(link);
  }
  /// In a large frame, what follows the first `lead` bytes starts on a cache line, which makes
  /// copying it a fifth faster.
  Frame reserve(ShmLink& link, std::size_t wanted, std::size_t lead);
  void commit(ShmLink& link, std::size_t size);

  template <typename Take>
  [[gnu::always_inline]] bool offer(Take take) {
    for (ShmLink* link : polled_) {
      const auto take_from_link = [&](ByteView frame) __attribute__((always_inline)) {
        return take(*link, frame);
      };
      if (!link->reader.offer(take_from_link)) return false;
    }
    return segment_->flagged_words.load(std::memory_order_relaxed) == 0;
  }
  void poll(Batch& batch) {
    for (ShmLink* link : polled_) {
      if (link->reader.ready()) read(*link, batch);
    }
    if (segment_->flagged_words.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      read_flagged(batch);
    }
  }
  void release() {
    while (unreleased_count_ != 0) unreleased_[--unreleased_count_]->reader.release();
  }

  /// Readable when serve_socket has work.
  int descriptor() const { return socket_.descriptor(); }
  void serve_socket();
  bool attaching() const { return !attaching_.empty(); }
  /// Retries greetings and ends grace periods.
  void tick(Time now);
  /// Finds peers that are gone and rings that have fallen idle.
  void housekeep(Time now);
  std::vector<ShmEvent>& events() { return events_; }

  /// Asks senders for the doorbell. Gives the time by which to poll again regardless.
  Time prepare_sleep(Time now);
  void wake();

  /// One copy between this process and the peer, which must have can_copy. False on failure.
  static bool copy_from(ShmLink& link, void* local, std::uint64_t remote, std::size_t size);
  static bool copy_to(ShmLink& link, const void* local, std::uint64_t remote, std::size_t size);
  /// A ticket that this endpoint and a peer may race for; 0 if none is free.
  std::uint32_t issue_ticket();
  bool claim_own_ticket(std::uint32_t ticket) { return claim_ticket(*segment_, ticket); }
  static bool claim_ticket(shm::Segment& issuer, std::uint32_t ticket);

 private:
  static constexpr const char* given_up =
      "it has given up on this process; look for its own error message";

  ShmLane(const EndpointAddress& self, const Settings& settings, Statistics& statistics);

  void notify(ShmLink& link) {
    if (!link.writer.watched()) [[unlikely]]
      flag(link);
  }
  void flag(ShmLink& link);
  void flag_own(std::uint32_t ring);
  bool can_lend(ShmLink& link);
  void reclaim(ShmLink& link);
  void read(ShmLink& link, Batch& batch);
  void read_flagged(Batch& batch);
  void unwatch(ShmLink& link, Time now);
  void review_polled(Time now);
  static bool note_failed_copy(ShmLink& link);

  // In shm_attach.cpp.
  Result<> create_segment();
  ShmLink& link_to(const EndpointAddress& peer);
  void on_greeting(shm::Socket::Received& received);
  Result<> map_segment(ShmLink& link, const shm::Socket::Received& received);
  void probe_single_copy(ShmLink& link, std::uint64_t cookie_place);
  static void give_up_single_copy(ShmLink& link, int error);
  void on_refusal(ShmLink& link, int error);
  void advance(ShmLink& link);
  int greet(ShmLink& link);
  void refuse(const EndpointAddress& peer, int error);
  void report(ShmLink& link, ShmEvent::Kind kind, std::string reason);
  bool is_gone(const ShmLink& link) const;

  std::vector<ShmLink*> polled_;
  shm::Segment* segment_ = nullptr;
  std::size_t unreleased_count_ = 0;
  std::array<ShmLink*, Batch::capacity> unreleased_{};
  bool reserved_in_pool_ = false;
  std::size_t reserved_offset_ = 0;
  Time reserved_at_ = never;  // Of a frame that is being timed.
  std::uint32_t long_frames_ = 0;
  std::array<ShmLink*, shm::pool_buffers> last_readers_{};
  std::vector<std::uint16_t> free_buffers_;
  std::vector<ShmLink*> by_ring_;  // Null where a ring is free.
  std::vector<ShmLink*> attaching_;
  std::vector<ShmEvent> events_;
  std::unordered_map<std::uint64_t, ShmLink> links_;
  bool crowded_ = false;  // A sender has found no place in polled_.
  Time next_review_;
  std::uint32_t last_ticket_ = 0;
  std::uint32_t first_word_ = 0;
  EndpointAddress self_;
  const Settings& settings_;
  Statistics& statistics_;
  Descriptor memory_;
  Mapping mapping_;
  shm::Socket socket_;
};

}  // namespace weft::lane
