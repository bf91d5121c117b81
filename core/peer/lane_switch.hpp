#pragma once

#include <cstdint>

namespace weft::peer {

/// Moves traffic onto a connection and off it again without reordering, as a pure state machine.
///
///   connecting → joining → connected → leaving → finishing → finished
///     on ud       held     connection    held       held       on ud
///
/// A direction changes lane only when the peer's software has handled all that went before:
/// `joining` waits for the last datagram's acknowledgement, and `finishing` for the answer to a
/// `finish` that was the last frame on the connection. An RC connection ends only when both
/// directions have finished, so both sides consent. An XRC connection has one direction. A
/// connection that ends in any other way is a case for Replay.
class LaneSwitch {
 public:
  enum class Directions : std::uint8_t { both, outbound, inbound };
  enum class Outbound : std::uint8_t { datagrams, held, connection };
  enum class Action : std::uint8_t {
    none,
    send_finish,   ///< On the connection; call on_finish_sent if there was room.
    send_leave,    ///< In a datagram.
    send_drained,  ///< In a datagram.
    disconnect,
  };
  struct Facts {
    bool datagrams_acknowledged = false;
    bool reads_finished = false;
  };

  explicit LaneSwitch(Directions directions)
      : directions_(directions), inbound_open_(directions != Directions::outbound) {}

  void on_established() {
    if (state_ != State::connecting) return;
    state_ = directions_ == Directions::inbound ? State::finished : State::joining;
  }
  /// This side wants the connection gone, or the peer has asked it to leave.
  void on_close_wanted() { closing_ = true; }
  void on_finish_sent() { state_ = State::finishing; }
  void on_finish_received() {
    owes_drained_ |= inbound_open_;
    inbound_open_ = false;
    closing_ = true;
  }
  void on_drained() {
    if (state_ == State::finishing) state_ = State::finished;
  }

  /// What to do now. Call it again until it gives `none`, and after every event.
  Action next(Facts facts) {
    if (owes_drained_) {
      owes_drained_ = false;
      return Action::send_drained;
    }
    if (state_ == State::joining && facts.datagrams_acknowledged) state_ = State::connected;
    if (closing_ && (state_ == State::joining || state_ == State::connected)) {
      state_ = State::leaving;
    }
    if (state_ == State::leaving && facts.reads_finished) return Action::send_finish;
    if (state_ != State::finished || !closing_ || has_acted_last_) return Action::none;
    if (directions_ == Directions::inbound) {
      has_acted_last_ = true;
      return inbound_open_ ? Action::send_leave : Action::none;
    }
    has_acted_last_ = !inbound_open_;
    return has_acted_last_ ? Action::disconnect : Action::none;
  }

  Outbound outbound() const {
    if (state_ == State::connecting || state_ == State::finished) return Outbound::datagrams;
    return state_ == State::connected ? Outbound::connection : Outbound::held;
  }
  bool established() const { return state_ != State::connecting; }
  bool closing() const { return closing_; }
  bool may_read() const { return state_ == State::joining || state_ == State::connected; }
  /// Whether nothing more happens until somebody wants the connection closed.
  bool settled() const { return established() && !closing_ && state_ != State::joining; }
  /// Whether the peer has sent its last frame here.
  bool has_finished() const { return !inbound_open_; }

 private:
  enum class State : std::uint8_t { connecting, joining, connected, leaving, finishing, finished };

  State state_ = State::connecting;
  Directions directions_;
  bool inbound_open_;
  bool closing_ = false;
  bool owes_drained_ = false;
  bool has_acted_last_ = false;
};

}  // namespace weft::peer
