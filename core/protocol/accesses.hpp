#pragma once

#include <map>

#include "core/base/clock.hpp"
#include "core/protocol/transfer.hpp"

namespace weft::protocol {

/// A read or a write that the initiator makes by itself.
struct DirectOperation {
  bool is_write = false;
  Flags flags = Flags::none;
  std::byte* local = nullptr;
  RemoteRange range;
  void* context = nullptr;

  Operation operation() const { return is_write ? Operation::write : Operation::read; }
  std::span<std::byte> bytes() const { return {local, range.size}; }
};

/// One that goes by RDMA.
struct RdmaAccess {
  /// An aborted one is started again as a checked access.
  enum class Stage : std::uint8_t { running, aborted };

  Hook hook;
  TransferId id = 0;
  Stage stage = Stage::running;
  bool is_started = false;  ///< It starts no further request.
  bool is_ordered = false;
  lane::RdmaKind kind = lane::RdmaKind::read;
  Partner* peer = nullptr;
  DirectOperation operation;
  std::vector<std::byte> storage;
  memory::Generation piece = 0;
  std::uint64_t epoch = 0;
  memory::RemoteBuffer remote;
  peer::RdmaState rdma;
};

/// One that a neighbour has been invited to make, in whole or in part.
struct Invitation {
  DirectOperation operation;
  std::uint64_t remote = 0;  ///< The address of its first byte in the neighbour.
  std::uint64_t epoch = 0;
  std::uint32_t ticket = 0;
  bool own_part_failed = false;
};

/// A WordAtomic that awaits its result.
struct PendingWord {
  void* context = nullptr;
  void* result = nullptr;  ///< Null unless it fetches.
  std::uint16_t size = 0;
  Flags flags = Flags::none;
};

/// What an endpoint keeps for a peer whose memory it uses. Each part says which class writes it.
struct Accesses {
  explicit Accesses(Partner& with) : peer(with) {}

  Partner& peer;

  // Waker's.
  std::uint32_t unanswered = 0;  ///< Requests that the peer's processor has yet to serve.
  Hook awaited;
  std::uint64_t traffic = 0;  ///< As last seen.
  Time wake_at = never;
  Duration patience{};

  // Initiator's.
  Ring<PendingWord> words;

  // DirectAccess's.
  /// By key and base, falling, so that the bound of an address is the grant that may hold it.
  std::map<std::pair<RegionKey, std::uint64_t>, Grant, std::greater<>> grants;
  std::uint64_t epoch = 0;  ///< In which they are valid.
  std::uint32_t stripes_seen = 0;

  // DirectCopy's.
  Ring<Invitation> invitations;
  Hook inviting;              ///< Linked while there may be any.
  bool is_overdue = false;    ///< None has been answered since the last tick.
  bool seems_absent = false;  ///< The last had to be taken back.

  // DirectRdma's.
  List<RdmaAccess, &RdmaAccess::hook> started;
  List<RdmaAccess, &RdmaAccess::hook> waiting;  ///< All later than those.
  std::uint32_t rdma_count = 0;
  /// Those that keep their order are all reads or all writes, on one connection.
  std::uint32_t ordered_count = 0;
  std::pair<bool, std::uint32_t> ordered_way;
  std::vector<memory::Generation> revoked;  ///< Pieces that are still being accessed.
  Hook busy;                                ///< Linked while any of this needs progress.
};

}  // namespace weft::protocol
