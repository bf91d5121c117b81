#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

// What all lanes have in common. A lane moves frames reliably and in order. To send one, reserve
// room, write into it and commit it, with no other call on the lane in between. A lane's poll
// adds arrivals to a batch; their bytes stay valid until its release.
//
// The lanes that can be fast also have an express form of poll, `offer(take)`. It shows each plain
// frame to `take(link, bytes)`, stops at the first that is declined or needs more care, and then
// returns false. What is left waits for the next poll.
namespace weft::lane {

/// A reservation is empty, or as large as was asked for, or at least this large.
inline constexpr std::size_t min_frame_size = 384;

using Frame = std::span<std::byte>;

/// A lane's state for one peer.
struct Link {
  void* owner = nullptr;  ///< For the layer above. Null on a link that the peer started.
  bool heard = false;     ///< Set by any sign of life; the layer above clears it.
  /// For the layer above: how many bytes it took of the frame that it last declined.
  std::uint32_t taken = 0;
};

struct Arrival {
  Link* link;
  const std::byte* data;
  std::uint32_t size;
};

class Batch {
 public:
  static constexpr std::size_t capacity = 64;

  std::size_t room() const { return capacity - size_; }
  bool empty() const { return size_ == 0; }
  void add(const Arrival& arrival) { arrivals_[size_++] = arrival; }
  void clear() { size_ = 0; }
  const Arrival* begin() const { return arrivals_.data(); }
  const Arrival* end() const { return arrivals_.data() + size_; }

 private:
  std::size_t size_ = 0;
  std::array<Arrival, capacity> arrivals_;
};

/// A word between two endpoints about their lanes, as opposed to a frame of packets.
struct Signal {
  enum class Code : std::uint32_t {
    keepalive = 1,
    finish,   ///< On a connection: my last frame here.
    drained,  ///< I have handled everything up to your finish.
    leave,    ///< Please finish your connection to me.
    goodbye,  ///< My endpoint is closing.
  };

  Code code = Code::keepalive;
  std::uint32_t connection = 0;  ///< Keeps a late signal from ending a later connection.
};
static_assert(sizeof(Signal) == 8);

struct SignalArrival {
  Link* link;
  Signal signal;
};

}  // namespace weft::lane
