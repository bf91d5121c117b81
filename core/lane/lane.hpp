#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/base/bytes.hpp"

// What all lanes have in common. A lane moves frames to a peer, reliably and in order.
namespace weft::lane {

/// A reservation is empty, or as large as was asked for, or at least this large.
inline constexpr std::size_t min_frame_size = 384;
/// The longest frame that send_short takes.
inline constexpr std::size_t max_short_frame = 56;

using Frame = std::span<std::byte>;

/// The frame that a sender would like to write.
struct FrameRequest {
  std::size_t size = 0;
  std::size_t header_size = 0;  ///< What comes before a large payload, which a lane may align.
};

/// A lane's state for one peer.
struct Link {
  void* owner = nullptr;  ///< For the layer above.
};

/// To send a frame, reserve room, write into it and commit it, with no other call on the lane in
/// between. An empty reservation means that there is no room just now. send_short does all three
/// with a callback that writes, or declines if that would take a decision.
template <typename L, typename OwnLink>
concept FrameLane = std::derived_from<OwnLink, Link> &&
    requires(L& lane, OwnLink& link, std::size_t size, void (*write)(std::byte*)) {
  { lane.reserve(link, FrameRequest{}) } -> std::same_as<Frame>;
  lane.commit(link, size);
  { lane.send_short(link, size, write) } -> std::same_as<bool>;
};

/// What a poll shows each arriving frame to. The bytes are valid during the call, in which the
/// visitor may send but not poll. It returns false when it has had enough for now.
template <typename Visit>
concept FrameVisitor = std::is_invocable_r_v<bool, Visit&, Link&, ByteView>;

/// A visitor for the polls that are too rare to be worth inlining.
class FrameSink {
 public:
  virtual bool operator()(Link& link, ByteView frame) = 0;

 protected:
  ~FrameSink() = default;
};

/// A frame and its sender, or nothing if `link` is null.
struct Arrival {
  Link* link = nullptr;
  ByteView frame;
};

}  // namespace weft::lane
