#pragma once

#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>

#include "plugin/ompi/coll/activity.hpp"
#include "plugin/ompi/host/host.h"
#include "weft/endpoint.hpp"

// A message's tag holds its communicator's context above the MPI tag, and its data word holds the
// sender's rank. Collectives use negative tags, so MPI_ANY_TAG ignores all but the sign.
namespace weft::ompi {

/// Where a message goes, or which messages a receive takes.
struct Envelope {
  PeerId peer = any_peer;
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;
  std::uint64_t sender = 0;
};

/// Turns a communicator's ranks and tags into Weft's. Safe on any thread.
class Communicator {
 public:
  explicit Communicator(MPI_Comm handle);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  static Communicator& of(MPI_Comm handle) {
    return *static_cast<Communicator*>(weft_host_communicator_state(handle));
  }
  MPI_Comm handle() const { return handle_; }
  int rank() const { return static_cast<int>(rank_); }
  std::uint32_t context() const { return static_cast<std::uint32_t>(context_ >> 32); }
  std::uint64_t first_process() const { return first_process_; }
  CollectiveActivity& activity() { return activity_; }
  /// Visits all that exist, by rising context. None can end meanwhile.
  static void for_each(const std::function<void(Communicator&)>& visit);

  /// At a rank's first use, these look it up, which may throw.
  [[gnu::always_inline]] PeerId peer(int rank) {
    const std::uint32_t entry = load(rank);
    return entry != 0 ? entry - 1 : resolve(rank);
  }
  [[gnu::always_inline]] Envelope to(int rank, int tag) { return addressed(peer(rank), tag); }
  [[gnu::always_inline]] Envelope from(int rank, int tag) {
    return pattern(rank == MPI_ANY_SOURCE ? any_peer : peer(rank), tag);
  }

  /// Empty if the rank has not been used yet.
  [[gnu::always_inline]] std::optional<Envelope> to_known(int rank, int tag) const {
    const std::uint32_t entry = load(rank);
    return entry != 0 ? std::optional(addressed(entry - 1, tag)) : std::nullopt;
  }
  [[gnu::always_inline]] std::optional<Envelope> from_known(int rank, int tag) const {
    const std::uint32_t entry = rank == MPI_ANY_SOURCE ? 0 : load(rank);
    if (entry == 0 && rank != MPI_ANY_SOURCE) return std::nullopt;
    static_assert(PeerId{0} - 1 == any_peer);
    return pattern(PeerId{entry} - 1, tag);
  }

  /// The MPI error of an operation with `rank`, which may be MPI_ANY_SOURCE.
  int error_code(Status status, int rank) noexcept;

 private:
  struct Free {
    void operator()(std::uint32_t* entries) const { std::free(entries); }
  };

  Envelope addressed(PeerId peer, int tag) const {
    return {peer, context_ | static_cast<std::uint32_t>(tag), 0, rank_};
  }
  Envelope pattern(PeerId peer, int tag) const {
    if (tag == MPI_ANY_TAG) [[unlikely]]
      return {peer, context_, INT32_MAX};
    return {peer, context_ | static_cast<std::uint32_t>(tag)};
  }
  std::uint32_t load(int rank) const {
    return std::atomic_ref(entries_.get()[rank]).load(std::memory_order_acquire);
  }
  [[gnu::cold]] PeerId resolve(int rank);
  void discard_messages() const;

  /// For each rank, its PeerId plus one; 0 until it is used. They come from calloc, so that the
  /// unused part of a large communicator takes no memory.
  std::unique_ptr<std::uint32_t, Free> entries_;
  std::uint64_t context_ = 0;
  std::uint64_t rank_;
  MPI_Comm handle_;
  std::uint64_t first_process_;
  CollectiveActivity activity_;
};

}  // namespace weft::ompi
