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
  static constexpr std::size_t longest_in_ring = 400;

  static Result<std::unique_ptr<ShmLane>> open(const EndpointAddress& self,
                                               const Settings& settings, Statistics& statistics);
  ~ShmLane();

  /// Starts attaching, unless the peer already has. An event tells how it ends.
  ShmLink& attach(const EndpointAddress& peer);
  /// Stops reading from the peer, and takes back what it holds.
  void end(ShmLink& link);

  /// Frees what is left of an ended link. False while the peer could still touch its ring.
  bool forget(ShmLink& link);

  template <typename Write>
  [[gnu::always_inline]] bool send_short(ShmLink& link, std::size_t size, Write write) {
    static_assert(max_short_frame == sizeof(shm::Cell::frame));
    if (!link.writer.has_free_cell()) [[unlikely]]
      return false;
    write(link.writer.next_frame());
    link.writer.commit({static_cast<std::uint16_t>(size), shm::Cell::in_place}, 1);
    link.writer.look_ahead();
    notify(link);
    return true;
  }
  /// In a large frame, what follows the header starts on a cache line, which makes copying it a
  /// fifth faster.
  Frame reserve(ShmLink& link, FrameRequest request);
  void commit(ShmLink& link, std::size_t size);

  /// Reads the rings of the busy senders. True if poll_flagged has work.
  template <FrameVisitor Visit>
  [[gnu::always_inline]] bool poll(Visit& visit) {
    for (ShmLink* link : polled_) read(*link, visit);
    return has_flagged();
  }
  bool has_flagged() const { return segment_->flagged_words.load(std::memory_order_relaxed) != 0; }
  void poll_flagged(FrameSink& visit);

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
  /// Makes the peer's descriptor readable, whether or not it sleeps.
  void ring_doorbell(const ShmLink& link) const { socket_.ring_doorbell(link.address.endpoint); }

  /// One copy between this process and the peer, which must have can_copy. False on failure.
  static bool copy_from(ShmLink& link, void* local, std::uint64_t remote, std::size_t size);
  /// With an `epoch`, the copy stops when the peer ends that epoch's grants.
  static bool copy_to(ShmLink& link, const void* local, std::uint64_t remote, std::size_t size,
                      std::optional<std::uint64_t> epoch = {});
  /// A ticket that this endpoint and a peer may race for; 0 if none is free.
  std::uint32_t issue_ticket();
  bool claim_own_ticket(std::uint32_t ticket) { return claim_ticket(*segment_, ticket); }
  static bool claim_ticket(shm::Segment& issuer, std::uint32_t ticket);

 private:
  static constexpr const char* given_up =
      "it has given up on this process; look for its own error message";

  ShmLane(const EndpointAddress& self, const Settings& settings, Statistics& statistics);

  template <typename Visit>
  [[gnu::always_inline]] void read(ShmLink& link, Visit& visit) {
    for (bool more = true; more && link.reader.ready(); link.reader.release()) {
      ByteView frame;
      if (!link.reader.read(frame)) [[unlikely]]
        return on_malformed(link);
      more = visit(link, frame);
    }
  }
  void notify(ShmLink& link) {
    if (!link.writer.watched()) [[unlikely]]
      flag(link);
  }
  void flag(ShmLink& link);
  void flag_own(std::uint32_t ring);
  bool can_lend(ShmLink& link, std::size_t size);
  void reclaim(ShmLink& link);
  void on_malformed(ShmLink& link);
  void release_ring(ShmLink& link);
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
static_assert(FrameLane<ShmLane, ShmLink>);

}  // namespace weft::lane
