#pragma once

#include <functional>

#include "core/peer/transport.hpp"
#include "core/protocol/completions.hpp"
#include "core/protocol/partner.hpp"

namespace weft::protocol {

/// What becomes of an access that was offered to DirectAccess.
enum class DirectStart : std::uint8_t {
  started,
  again,
  checked,      ///< The caller makes a checked access.
  wants_grant,  ///< The same, asking for a grant.
};

/// Ends direct accesses, by whichever means they went.
class DirectEnding {
 public:
  using Restart = std::function<void(Partner&, Operation, const Access&)>;

  DirectEnding(peer::Transport& transport, Completions& completions, Statistics& statistics,
               Restart restart)
      : transport_(transport),
        completions_(completions),
        statistics_(statistics),
        restart_(std::move(restart)) {}

  /// Its bytes went in frames, or else with no copy between.
  void succeed(Partner& peer, const DirectOperation& done, bool in_frames = false) {
    ++peer.sent.messages;
    if (!in_frames) statistics_.zero_copy_bytes += done.range.size;
    if (done.is_write) transport_.peers().count_fetched(peer, done.range.size);
    finish(peer, done, Status::ok);
  }
  /// The peer has failed.
  void fail(Partner& peer, const DirectOperation& cut) {
    finish(peer, cut, transport_.peers().explain(peer));
  }
  /// Makes it a checked access.
  void restart(Partner& peer, const DirectOperation& cut) {
    const iovec local{cut.local, cut.range.size};
    restart_(peer, cut.operation(),
             {peer.id, {&local, 1}, {&cut.range, 1}, 0, cut.context, cut.flags});
  }

 private:
  void finish(Partner& peer, const DirectOperation& ended, Status status) {
    completions_.finish({.context = ended.context,
                         .peer = transport_.peers().id_of(peer),
                         .operation = ended.operation(),
                         .status = status},
                        ended.flags);
  }

  peer::Transport& transport_;
  Completions& completions_;
  Statistics& statistics_;
  Restart restart_;
};

}  // namespace weft::protocol
