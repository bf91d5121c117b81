#pragma once

#include <cstdint>

namespace weft::lane {

/// A word between two endpoints about their lanes, as opposed to a frame of packets.
struct Signal {
  enum class Code : std::uint32_t {
    keepalive = 1,
    finish,          ///< On connection `subject`: my last frame here.
    drained,         ///< I have handled everything up to your finish on `subject`.
    leave,           ///< Please finish your connection `subject` to me.
    goodbye,         ///< My endpoint is closing.
    count_request,   ///< How many of my frames from connections have you handled?
    count,           ///< `value` of them, and you may have `subject` long ones uncounted.
    resume_request,  ///< Handle no more from connection `subject`, and give the final count.
    resume,          ///< The final count is `value`.
    inquiry,         ///< Has process `subject` on your node, with endpoint `value`, ended?
    ended,           ///< The process of endpoint `value` has ended.
    wake,            ///< I wait for your processor. It is sent as solicited.
    sever,           ///< Let no late write of connection `subject` take effect.
    severed,         ///< None can any more.
  };

  Code code = Code::keepalive;
  std::uint32_t subject = 0;
  std::uint64_t value = 0;
};
static_assert(sizeof(Signal) == 16);

}  // namespace weft::lane
