#include "core/lane/reliability.hpp"

#include <algorithm>

namespace weft::lane {
namespace {

using namespace std::chrono_literals;

constexpr std::uint16_t smallest_window = 8;
constexpr std::uint16_t largest_window = max_window / 2;  // The rest is for urgent packets.
constexpr std::int32_t tolerated_reordering = 3;
constexpr Duration acknowledgement_delay = 150us;
constexpr Duration least_patience = 400us;
constexpr Duration most_patience = 250ms;

bool is_held(const Acknowledgement& acknowledgement, Sequence sequence) {
  const auto bit = static_cast<std::uint32_t>(sequence - acknowledgement.expected);
  return bit < max_window && ((acknowledgement.held[bit / 64] >> (bit % 64)) & 1) != 0;
}

}  // namespace

Transmission ReliableSender::send(void* packet) {
  const Sequence sequence = oldest_ + unacknowledged_.size();
  unacknowledged_.push({packet, ++latest_, Fate::in_flight});
  // Asking twice a window keeps it open. Piggybacking usually makes asking needless.
  const bool ask =
      (++unrequested_ >= window_ / 2 && unacknowledged_.size() >= window_ / 2U) || !can_send();
  if (ask) unrequested_ = 0;
  return {packet, sequence, latest_, ask};
}

void ReliableSender::advance(std::uint32_t count) {
  const bool was_used = unacknowledged_.size() + count >= window_ / 2U;
  oldest_ = oldest_ + count;
  probe_at_ = never;
  silent_probes_ = 0;
  if (!was_used) return;
  std::uint32_t increase = count;
  if (window_ >= slow_start_until_) {
    increase = (growth_ + count) / window_;
    growth_ = (growth_ + count) % window_;
  }
  window_ = std::min<std::uint32_t>(window_ + increase, largest_window);
}

void ReliableSender::on_acknowledgement(const Acknowledgement& acknowledgement, Time now) {
  if (acknowledgement.seen - latest_ > 0) return;
  if (probed_at_ != never && acknowledgement.seen - probe_ >= 0) {
    measure(now - std::exchange(probed_at_, never));
    silent_probes_ = 0;
    probe_at_ = never;
  }
  // Once the latest transmission has arrived, no later one will come to confirm a gap.
  const std::int32_t margin = acknowledgement.seen == latest_ ? 1 : tolerated_reordering;
  for (std::uint32_t i = 0; i < unacknowledged_.size(); ++i) {
    Entry& entry = unacknowledged_[i];
    if (is_held(acknowledgement, oldest_ + i)) {
      lost_ -= entry.fate == Fate::lost ? 1 : 0;
      entry.fate = Fate::held;
    } else if (entry.fate == Fate::in_flight && acknowledgement.seen - entry.number >= margin) {
      entry.fate = Fate::lost;
      ++lost_;
      on_loss(entry.number);
    }
  }
}

void ReliableSender::on_loss(TransmissionNumber lost) {
  // Counted back from the latest, so that a reduction long ago cannot wrap into the future.
  if (latest_.value - lost.value >= latest_.value - reduced_at_.value) return;
  reduced_at_ = latest_;
  window_ = std::max<std::uint16_t>(window_ * 3 / 4, smallest_window);
  slow_start_until_ = window_;
}

void ReliableSender::on_new_path() {
  for (std::uint32_t i = 0; i < unacknowledged_.size(); ++i) {
    Entry& entry = unacknowledged_[i];
    if (entry.fate != Fate::in_flight) continue;
    entry.fate = Fate::lost;
    ++lost_;
  }
  probe_at_ = never;
  silent_probes_ = 0;
}

Transmission ReliableSender::repeat() {
  std::uint32_t index = 0;
  while (unacknowledged_[index].fate != Fate::lost) ++index;
  Entry& entry = unacknowledged_[index];
  entry.fate = Fate::in_flight;
  entry.number = ++latest_;
  --lost_;
  return {entry.packet, oldest_ + index, latest_, true};
}

// A slow answer mostly means a busy peer, not a long path, so the estimate falls at once and
// rises slowly.
void ReliableSender::measure(Duration round_trip) {
  round_trip_ = round_trip < round_trip_
                    ? round_trip
                    : round_trip_ + std::min(round_trip - round_trip_, 4 * round_trip_) / 8;
}

// Doubles with every second probe: under heavy loss, doubling each time would outrun the odds.
Duration ReliableSender::patience() const {
  const Duration first = std::max(3 * round_trip_, least_patience);
  return std::min(first * (1 << (silent_probes_ / 2)), most_patience);
}

std::optional<TransmissionNumber> ReliableSender::on_time(Time now) {
  if (idle()) return std::nullopt;
  if (probe_at_ == never) probe_at_ = now + patience();
  if (now < probe_at_) return std::nullopt;
  silent_probes_ = std::min(silent_probes_ + 1, 20);
  probe_at_ = now + patience();
  probed_at_ = now;
  probe_ = ++latest_;
  return probe_;
}

void ReliableReceiver::hold(std::int32_t distance, ByteView packet) {
  urgent_ = true;
  if (distance < 0) return;
  while (held_.size() <= static_cast<std::uint32_t>(distance)) held_.push({});
  if (held_[distance].empty()) held_[distance].assign(packet.begin(), packet.end());
}

void ReliableReceiver::on_probe(TransmissionNumber number) {
  see(number);
  urgent_ = true;
}

std::vector<std::byte> ReliableReceiver::take_ready() {
  ++expected_;
  urgent_ = true;
  return held_.pop();
}

void ReliableReceiver::on_time(Time now) {
  if (!owed_) return;
  if (acknowledge_at_ == never) acknowledge_at_ = now + acknowledgement_delay;
  urgent_ |= now >= acknowledge_at_;
}

Acknowledgement ReliableReceiver::acknowledge() {
  urgent_ = false;
  Acknowledgement acknowledgement{piggyback(), seen_};
  for (std::uint32_t i = 0; i < held_.size(); ++i) {
    if (!held_[i].empty()) acknowledgement.held[i / 64] |= std::uint64_t{1} << (i % 64);
  }
  return acknowledgement;
}

}  // namespace weft::lane
