#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/lane/datagram_format.hpp"
#include "core/lane/signal.hpp"

namespace weft::lane {

struct SendQueue;

/// What the lanes on the HCAs leave for the layer above. `owner` is that of the link concerned.
struct Events {
  struct Concerning {
    void* owner;
  };
  struct Signalled {
    void* owner;
    Signal signal;
  };
  struct Management {
    void* owner;
    std::array<std::byte, management_size> bytes;
  };
  struct Probed {
    void* owner;
    std::uint8_t rail;
    PathProbe probe;
  };
  struct Breakage {
    SendQueue* queue;
    std::string reason;
    bool timed_out = false;  ///< The fault may lie on the way, and so may last.
  };
  struct FinishedRdma {
    std::uint32_t token;
    bool succeeded;
  };

  std::vector<Signalled> signals;
  std::vector<Management> management;
  std::vector<Probed> probes;
  std::vector<Concerning> resets;    ///< The peer has closed, or given up on this endpoint.
  std::vector<Concerning> silences;  ///< Its datagrams have gone unanswered for a while.
  std::vector<Breakage> breakages;
  // These are for whoever started them, and not counted in `any`.
  std::vector<FinishedRdma> fetches;   ///< Of the rendezvous protocol.
  std::vector<FinishedRdma> accesses;  ///< To pinned regions.

  bool any() const {
    return !signals.empty() || !management.empty() || !probes.empty() || !resets.empty() ||
           !silences.empty() || !breakages.empty();
  }
};

}  // namespace weft::lane
