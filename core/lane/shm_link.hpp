#pragma once

#include <sys/types.h>

#include <string>

#include "core/base/clock.hpp"
#include "core/base/mapping.hpp"
#include "core/base/ring.hpp"
#include "core/lane/address.hpp"
#include "core/lane/copy_gauge.hpp"
#include "core/lane/shm_ring.hpp"

namespace weft::lane {

/// Both directions between two endpoints of one node.
struct ShmLink : Link {
  enum class State : std::uint8_t {
    requesting,  ///< Our request has yet to be sent.
    requested,
    offering,  ///< Our segment has yet to be sent.
    offered,
    attached,
    ended,
  };
  /// A pool buffer that the peer has yet to read.
  struct Loan {
    std::uint32_t until;  ///< The ring position after its record.
    std::uint16_t buffer;
  };

  shm::RingWriter writer;
  shm::RingReader reader;
  shm::Segment* segment = nullptr;  ///< The peer's.
  Ring<Loan> loans;
  std::uint32_t outbound_ring = 0;
  std::uint32_t inbound_ring = 0;
  std::uint32_t position_at_housekeeping = 0;
  std::uint32_t position_at_review = 0;
  std::uint32_t heartbeat = 0;
  Time unwatched_at = never;
  pid_t process = 0;
  State state = State::requesting;
  bool heard = false;  ///< Set by any sign of life; the layer above clears it.
  bool malformed = false;
  bool polled = false;
  bool can_copy = false;  ///< process_vm_readv reaches the peer.
  CopyGauge gauge;
  EndpointAddress address;
  Mapping mapping;

  void set_can_copy(bool can) {
    can_copy = can;
    reader.tell_can_copy(can);
  }
  /// Whether the peer had better fetch a message of this size than be sent it.
  bool prefers_single_copy(std::size_t size) {
    return writer.reader_can_copy() && gauge.prefers_single_copy(size);
  }
  bool is_abandoned() const {
    return segment != nullptr && segment->controls[outbound_ring].abandoned.load();
  }
};

struct ShmEvent {
  enum class Kind : std::uint8_t {
    attached,
    unattachable,  ///< Nothing was sent yet, so another lane may take over.
    gone,          ///< The peer closed its endpoint or ended. All that it sent has arrived.
    broken,
  };

  ShmLink* link;
  Kind kind;
  std::string reason;
};

}  // namespace weft::lane
