#pragma once

#include <algorithm>
#include <optional>

#include "core/lane/replay_log.hpp"

namespace weft::peer {

/// Carries one direction of a peer's stream across a lost connection, as a pure state machine.
///
///   sending → asking → replaying → sending
///
/// Frames on connections are numbered, and logged until the peer has counted them. When a
/// connection is lost, the sender asks for the final count. The receiver first stops taking frames
/// from that connection, so the count cannot grow. The frames beyond it then go over the ud lane,
/// ahead of any new one. Question, answer and frames all travel there, which is reliable whatever
/// else breaks meanwhile, so a second break needs no state of its own.
class Replay {
 public:
  lane::ReplayLog& log() { return log_; }
  /// Whether new frames must wait.
  bool holds() const { return lost_.has_value(); }
  bool is_asking() const { return holds() && !answered_; }

  /// True if the peer must be asked for its final count.
  bool on_connection_lost(std::uint32_t serial) {
    if (holds()) return false;  // Nothing has been sent on this one.
    lost_ = log_.take();
    serial_ = serial;
    answered_ = false;
    return true;
  }
  /// False if the count is impossible.
  bool on_count(lane::FrameNumber count) { return holds() || log_.on_count(count); }
  /// Gives the number of frames to replay, or nothing if the answer is impossible.
  std::optional<std::uint32_t> on_final_count(std::uint32_t serial, lane::FrameNumber count) {
    if (!lost_ || answered_ || serial != serial_) return std::nullopt;
    const auto handled = static_cast<std::uint32_t>(count - lost_->first);
    if (handled > lost_->frames.size()) return std::nullopt;
    for (std::uint32_t i = 0; i < handled; ++i) lost_->frames.pop();
    log_.restart_at(count);
    answered_ = true;
    const std::uint32_t left = lost_->frames.size();
    if (left == 0) lost_.reset();
    return left;
  }

  struct Piece {
    std::size_t size;
    bool is_last;  ///< Of its frame.
  };
  /// Moves as much of the next frame as fits into `room`. Only while it holds and is not asking.
  Piece next_piece(std::span<std::byte> room) {
    Ring<std::vector<std::byte>>& frames = lost_.value().frames;
    const ByteView rest = ByteView(frames.front()).subspan(offset_);
    const Piece piece{std::min(rest.size(), room.size()), rest.size() <= room.size()};
    copy_bytes(room.data(), rest.data(), piece.size);
    offset_ = piece.is_last ? 0 : offset_ + piece.size;
    if (piece.is_last) frames.pop();
    if (frames.empty()) lost_.reset();
    return piece;
  }

  /// The peer has failed.
  void abandon() {
    log_.on_all_handled();
    lost_.reset();
  }

 private:
  lane::ReplayLog log_;
  std::optional<lane::ReplayLog::Unconfirmed> lost_;
  std::uint32_t serial_ = 0;
  std::uint16_t offset_ = 0;
  bool answered_ = false;
};

}  // namespace weft::peer
