#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/bytes.hpp"
#include "core/base/clock.hpp"
#include "core/base/ring.hpp"

// Reliable, ordered delivery over datagrams, as two pure state machines.
//
// Every packet has a sequence number, and every transmission, repeats and probes included, a
// number of its own. An acknowledgement gives the next sequence number expected, a bitmap of the
// later packets that are held, and the highest transmission number seen. A packet is lost if it
// is missing although a later transmission arrived, so a slow receiver never causes a repeat.
// When acknowledgements stop, the sender asks for one with a probe that carries no data.
namespace weft::lane {

/// A 32-bit counter that wraps. Two values compare correctly while less than 2^31 apart.
template <typename Tag>
struct Serial {
  std::uint32_t value = 0;

  friend std::int32_t operator-(Serial a, Serial b) {
    return static_cast<std::int32_t>(a.value - b.value);
  }
  friend Serial operator+(Serial a, std::uint32_t count) { return {a.value + count}; }
  Serial& operator++() { return *this = *this + 1; }
  bool operator==(const Serial&) const = default;
};
using Sequence = Serial<struct SequenceTag>;
using TransmissionNumber = Serial<struct TransmissionTag>;

/// The most packets that may be unacknowledged.
inline constexpr std::uint32_t max_window = 256;

struct Acknowledgement {
  Sequence expected;
  TransmissionNumber seen;
  std::array<std::uint64_t, max_window / 64> held{};  ///< Bit n stands for expected + n.
};
static_assert(sizeof(Acknowledgement) == 40);

struct Transmission {
  void* packet;  ///< The caller's handle.
  Sequence sequence;
  TransmissionNumber number;
  bool wants_acknowledgement;
};

class ReliableSender {
 public:
  explicit ReliableSender(Sequence first = {}) : oldest_(first) {}

  /// Whether the congestion window admits another packet.
  bool can_send() const { return unacknowledged_.size() < window_; }
  /// Whether a small urgent packet may go, whatever the congestion window says.
  bool can_send_urgent() const { return unacknowledged_.size() < max_window; }
  bool idle() const { return unacknowledged_.empty(); }
  std::uint32_t window() const { return window_; }

  Transmission send(void* packet);

  /// Whether the peer can expect this, as it follows only packets that were sent.
  bool is_plausible(Sequence expected) const {
    return expected - oldest_ <= static_cast<std::int32_t>(unacknowledged_.size());
  }
  /// The peer expects `expected` next. `release` is called with each packet that is done with.
  /// False if that is a packet never sent.
  template <typename Release>
  bool on_progress(Sequence expected, Release&& release) {
    const std::int32_t count = expected - oldest_;
    if (count <= 0) return true;
    if (!is_plausible(expected)) return false;
    for (std::int32_t i = 0; i < count; ++i) {
      const Entry entry = unacknowledged_.pop();
      lost_ -= entry.fate == Fate::lost ? 1 : 0;
      release(entry.packet);
    }
    advance(count);
    return true;
  }

  /// The rest of a full acknowledgement, after on_progress: finds the lost packets.
  void on_acknowledgement(const Acknowledgement& acknowledgement, Time now);

  bool has_lost() const { return lost_ != 0; }
  /// The oldest lost packet. Requires has_lost().
  Transmission repeat();

  /// Gives a number if a probe must be sent now.
  std::optional<TransmissionNumber> on_time(Time now);
  /// When on_time next matters; valid after on_time.
  Time deadline() const { return idle() ? never : probe_at_; }

  /// Whether a probe is unanswered.
  bool is_overdue() const { return silent_probes_ != 0; }
  /// Whether the latest probe is the one after about a quarter of a second without an answer.
  bool has_just_fallen_silent() const { return silent_probes_ == 12; }
  /// Packets now take another path: all that are in flight count as lost.
  void on_new_path();

  /// Gives up on all packets.
  template <typename Release>
  void abandon(Release&& release) {
    on_progress(oldest_ + unacknowledged_.size(), release);
  }

 private:
  enum class Fate : std::uint8_t { in_flight, held, lost };
  struct Entry {
    void* packet;
    TransmissionNumber number;
    Fate fate;
  };

  void advance(std::uint32_t count);
  void on_loss(TransmissionNumber lost);
  void measure(Duration round_trip);
  Duration patience() const;

  Ring<Entry> unacknowledged_;
  Sequence oldest_;
  TransmissionNumber latest_;
  TransmissionNumber reduced_at_;  // Losses up to here have already shrunk the window.
  TransmissionNumber probe_;
  std::uint16_t window_ = 16;
  std::uint16_t slow_start_until_ = max_window;
  std::uint16_t growth_ = 0;
  std::uint16_t lost_ = 0;
  std::uint16_t unrequested_ = 0;  // Packets sent since one asked for an acknowledgement.
  std::uint8_t silent_probes_ = 0;
  Time probe_at_ = never;  // The next on_time starts the timer, so that sending needs no clock.
  Time probed_at_ = never;
  Duration round_trip_ = std::chrono::microseconds(500);
};

class ReliableReceiver {
 public:
  explicit ReliableReceiver(Sequence first = {}) : expected_(first) {}

  /// True if the packet is the next in order: deliver it, then whatever take_ready gives.
  /// Otherwise it was a duplicate, or has been copied and is held.
  bool on_packet(const Transmission& transmission, ByteView packet);
  void on_probe(TransmissionNumber number);

  bool has_ready() const { return !held_.empty() && !held_[0].empty(); }
  /// The held packet that is now next in order. Requires has_ready().
  std::vector<std::byte> take_ready();

  bool must_acknowledge() const { return urgent_; }
  bool owes_acknowledgement() const { return urgent_ || owed_; }
  /// Makes an acknowledgement urgent that has waited too long for a packet to ride on.
  void on_time(Time now);
  Time deadline() const { return acknowledge_at_; }

  /// What an outgoing packet carries.
  Sequence piggyback() {
    owed_ = false;
    acknowledge_at_ = never;
    return expected_;
  }
  Acknowledgement acknowledge();

 private:
  void see(TransmissionNumber number) {
    if (number - seen_ > 0) seen_ = number;
  }
  void hold(std::int32_t distance, ByteView packet);

  Ring<std::vector<std::byte>> held_;  // From expected_ on; an empty entry is a gap.
  Sequence expected_;
  TransmissionNumber seen_;
  bool owed_ = false;
  bool urgent_ = false;
  Time acknowledge_at_ = never;
};

inline bool ReliableReceiver::on_packet(const Transmission& transmission, ByteView packet) {
  const std::int32_t distance = transmission.sequence - expected_;
  if (distance >= static_cast<std::int32_t>(max_window)) [[unlikely]]
    return false;
  see(transmission.number);
  if (distance != 0 || has_ready()) [[unlikely]] {
    hold(distance, packet);
    return false;
  }
  ++expected_;
  owed_ = true;
  urgent_ |= transmission.wants_acknowledgement;
  if (!held_.empty()) [[unlikely]] {
    held_.pop();
    urgent_ = true;
  }
  return true;
}

}  // namespace weft::lane
