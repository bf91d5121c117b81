#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace weft::lane {

/// Divides a receive queue among the connections that send long frames, as a pure state machine.
///
/// A frame that finds no buffer is refused by the HCA, and its whole queue pair then rests for
/// 160 µs. So a sender may have only a window of long frames that the receiver has not counted. It
/// asks for the count twice a window, and each answer names the next window.
class Credits {
 public:
  static constexpr std::uint32_t least_window = 4;  ///< One eager message of the default limit.
  static constexpr std::uint32_t first_window = 8;
  static constexpr std::uint32_t largest_window = 32;  ///< 10 µs at 200 Gb/s.

  /// What is kept for each sender.
  struct Account {
    std::uint32_t period = 0;
    std::uint32_t window = first_window;
  };

  /// A quarter of a queue is for short frames, and for buffers that are yet to be posted again.
  static std::uint32_t for_long_frames(std::uint32_t queue_depth) { return queue_depth * 3 / 4; }

  /// The sender has asked for its count.
  void on_request(Account& account, std::uint32_t queue_depth) {
    if (std::exchange(account.period, period_) != period_) ++senders_;
    const std::uint32_t share = for_long_frames(queue_depth) / std::max(senders_, earlier_senders_);
    account.window = std::clamp(share, least_window, largest_window);
    // By then, each that is still sending has asked.
    if (++requests_ < 16 + 4 * senders_) return;
    earlier_senders_ = std::exchange(senders_, 0);
    requests_ = 0;
    ++period_;
  }

 private:
  std::uint32_t period_ = 1;
  std::uint32_t requests_ = 0;
  std::uint32_t senders_ = 0;
  std::uint32_t earlier_senders_ = 1;
};

}  // namespace weft::lane
