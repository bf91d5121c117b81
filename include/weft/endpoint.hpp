#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "weft/address.hpp"
#include "weft/atomic.hpp"
#include "weft/completion.hpp"
#include "weft/error.hpp"
#include "weft/export.hpp"
#include "weft/memory.hpp"
#include "weft/rails.hpp"
#include "weft/settings.hpp"
#include "weft/statistics.hpp"

namespace weft {

inline constexpr std::size_t max_segments = 4;        ///< Local segments, and remote ranges.
inline constexpr std::size_t max_inject_size = 256;   ///< Bytes, with Flags::inject.
inline constexpr std::size_t max_atomic_size = 4096;  ///< Bytes of operands in one atomic.
/// Reads and writes up to this size take effect in the order they were started.
inline constexpr std::size_t max_ordered_size = 4096;
inline constexpr std::size_t max_batch_size = 32 * 1024;  ///< Bytes of the target in one batch.
inline constexpr std::size_t max_batch_blocks = 512;      ///< RemoteBlocks in one batch.

/// Local memory. It needs no registration. The array itself is not used after the call returns.
using Segments = std::span<const iovec>;

enum class Flags : std::uint16_t {
  none = 0,
  report = 1 << 0,    ///< Queue a completion on success too. Failures are always queued.
  tagged = 1 << 1,    ///< Tagged and untagged messages never match each other.
  has_data = 1 << 2,  ///< Deliver the data word with the peer's completion.
  inject = 1 << 3,    ///< The buffer is free again when the call returns.
  /// A send completes once the peer holds it, not once its buffer is free. Reads, writes and
  /// atomics always complete only after they have taken effect.
  confirm = 1 << 4,
  /// A receive that reports a waiting message, or Status::not_found, and leaves it waiting.
  peek = 1 << 5,
  /// With `peek`, reserves the message. Alone, receives the message reserved with this context.
  claim = 1 << 6,
  discard = 1 << 7,  ///< With `peek` or `claim`, drops the message.
  /// One segment takes message after message until less than the minimum is left.
  multi_receive = 1 << 8,
  /// A send completes only once a receive has taken it, or it was discarded. A claim alone does
  /// not complete it.
  synchronous = 1 << 9,
  /// In a burst, a short send may wait to share a frame with the next, until flush() or a poll.
  /// Reported sends always may, since their caller must poll anyway.
  more = 1 << 10,
  /// A read or a write need not keep its order with others. In a pinned region it then never waits
  /// for them.
  unordered = 1 << 11,
  /// With `report`, the success of a read, write or atomic may be reported as that of a tagged
  /// send, which poll_receipts can give.
  as_receipt = 1 << 12,
};

constexpr Flags operator|(Flags a, Flags b) {
  return static_cast<Flags>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr Flags& operator|=(Flags& a, Flags b) { return a = a | b; }
/// Whether any of `wanted` is set.
constexpr bool has(Flags flags, Flags wanted) {
  return (static_cast<unsigned>(flags) & static_cast<unsigned>(wanted)) != 0;
}

struct Send {
  PeerId peer = any_peer;
  Segments segments = {};
  std::uint64_t tag = 0;
  std::uint64_t data = 0;
  void* context = nullptr;
  Flags flags = Flags::report;
};

struct Receive {
  PeerId peer = any_peer;
  Segments segments = {};
  std::uint64_t tag = 0;
  std::uint64_t ignore = 0;  ///< Tag bits that need not match.
  void* context = nullptr;
  Flags flags = Flags::report;
};

/// Stands in for a message's segments where they would be too many. Weft has it copy a piece at a
/// time, straight to or from a lane's buffers, so the message is never packed whole.
///
/// The pieces come in order, each byte once. A call may come on any thread, the service thread
/// too, but never two at a time, and must not call the endpoint.
class Packer {
 public:
  /// A send's length, or the most that a receive takes.
  virtual std::size_t size() const noexcept = 0;
  /// For a send: fills all of `piece` with the message's bytes from `offset`.
  virtual void pack(std::size_t offset, std::span<std::byte> piece) noexcept = 0;
  /// For a receive: stores the message's bytes from `offset`.
  virtual void unpack(std::size_t offset, std::span<const std::byte> piece) noexcept = 0;

 protected:
  ~Packer() = default;
};

/// A read or a write. Both sides must add up to the same size.
struct Access {
  PeerId peer = any_peer;
  Segments segments = {};
  std::span<const RemoteRange> ranges = {};
  std::uint64_t data = 0;
  void* context = nullptr;
  Flags flags = Flags::report;
};

/// All sizes are in bytes. Operands and comparands are copied before the call returns.
struct Atomic {
  PeerId peer = any_peer;
  AtomicOperation operation = AtomicOperation::sum;
  AtomicType type = AtomicType::uint64;
  Segments operands = {};
  Segments comparands = {};
  Segments results = {};  ///< If not empty, receives the old values.
  std::span<const RemoteRange> ranges = {};
  std::uint64_t data = 0;
  void* context = nullptr;
  Flags flags = Flags::report;
};

/// An atomic on many blocks of one region, in one message. With AtomicType::uint8, the operations
/// `write` and `read` scatter and gather. It does not take those that compare.
struct Batch {
  PeerId peer = any_peer;
  AtomicOperation operation = AtomicOperation::write;
  AtomicType type = AtomicType::uint8;
  RegionKey key = 0;
  std::span<const RemoteBlocks> blocks = {};
  /// Packed, and as long as all blocks. It is copied before the call returns, as are `blocks`.
  const void* operands = nullptr;
  void* results = nullptr;  ///< If not null, receives the old values, packed.
  void* context = nullptr;
  Flags flags = Flags::report;
};

struct EndpointOptions {
  AddressTable* addresses = nullptr;   ///< Required.
  RegionTable* regions = nullptr;      ///< Without one, peers can access no memory.
  const Settings* settings = nullptr;  ///< Copied. By default, process_settings().
  bool thread_safe = false;            ///< Otherwise the caller makes one call at a time.
  /// Whether a lost peer is logged and counted. Turn it off if only the caller can tell a failure
  /// from the normal end of a peer, and reports Endpoint::failure() itself.
  bool report_lost_peers = true;
  bool record_statistics = true;  ///< Whether it adds to the process's totals when it closes.
};

/// Reliable, ordered messages and remote memory access to any number of peers.
///
/// A call that starts an operation returns Status::ok, after which exactly one outcome follows,
/// or another status, having done nothing. An operation on a peer that has failed is accepted
/// and completes in error, unless it is an unreported inject: that returns the error. Operations
/// advance during poll(), and on a service thread while the application makes no call. Messages
/// from one sender match in the order they were sent.
class WEFT_API Endpoint {
 public:
  static Result<Endpoint> open(const EndpointOptions& options);

  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  /// Delivers what was already reported as sent, then takes leave of its peers. Operations still
  /// pending end without a completion.
  ~Endpoint();

  const Address& address() const noexcept;

  Status send(const Send& send) noexcept;
  Status receive(const Receive& receive) noexcept;
  /// The same with no segments. `packer` must stay until the operation ends. The other side need
  /// not use one. Flags::multi_receive does not apply.
  Status send(const Send& send, Packer& packer) noexcept;
  Status receive(const Receive& receive, Packer& packer) noexcept;

  /// The shortest paths, for tagged messages in one buffer. The sends carry the data word.
  /// `inject` has Flags::inject and is unreported; the others are reported.
  Status inject(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                std::uint64_t data) noexcept;
  /// The same with Flags::more.
  Status inject_more(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                     std::uint64_t data) noexcept;
  Status send_tagged(const void* buffer, std::size_t size, PeerId peer, std::uint64_t tag,
                     std::uint64_t data, void* context) noexcept;
  Status receive_tagged(void* buffer, std::size_t size, std::uint64_t ignore, PeerId peer,
                        std::uint64_t tag, void* context) noexcept;
  /// Copies a message of up to 4 KiB to its lane, if that has room for it now. Like an inject, it
  /// is unreported. After false, nothing was sent, and send_tagged is the way.
  bool send_now(PeerId peer, const void* buffer, std::size_t size, std::uint64_t tag,
                std::uint64_t data) noexcept;

  /// Sends what waits to share a frame, as far as the lanes have room, and ends the burst.
  void flush() noexcept;

  /// Ends an unmatched receive with Status::cancelled, or returns Status::not_found.
  Status cancel(void* context) noexcept;

  Status read(const Access& access) noexcept;
  Status write(const Access& access) noexcept;
  Status atomic(const Atomic& atomic) noexcept;
  /// It keeps its order with atomics, and completes as one.
  Status batch(const Batch& batch) noexcept;

  /// Makes progress, then moves completions into `out`, which may be empty. Returns how many.
  /// After many fruitless calls in a row it yields the processor.
  std::size_t poll(std::span<Completion> out, Queues queues = Queues::both) noexcept;
  /// The shortest path to completions from both queues. Whenever there may be anything else to do
  /// or to report, it gives `needs_poll` instead, and the caller must call poll.
  std::size_t poll_receipts(std::span<Receipt> out) noexcept;
  static constexpr std::size_t needs_poll = ~std::size_t{0};

  /// Call before sleeping on wait_descriptor(). False means that `queues` already hold a
  /// completion. After true, the descriptor becomes readable once any operation ends or a
  /// message arrives. Check counters after this call, not before it.
  bool prepare_wait(Queues queues = Queues::both) noexcept;
  int wait_descriptor() const noexcept;

  /// Counts `operation` in `counter`, which must outlive the endpoint. Null stops counting.
  void set_counter(Operation operation, Counter* counter) noexcept;
  /// A multi-receive buffer is released once it has fewer than `size` bytes left.
  void set_multi_receive_minimum(std::size_t size) noexcept;

  /// Why operations on `peer` fail, with the remedy; empty while they do not.
  std::string failure(PeerId peer) const;
  /// Has messages call a peer what `name` gives, unless that is empty, in place of "peer 3". It is
  /// called on any thread, and must not call the endpoint.
  void set_peer_names(std::function<std::string(PeerId)> name);
  Statistics statistics() const;
  RailReport rails() const;

  class Impl;
  Impl& impl() const { return *impl_; }

 private:
  explicit Endpoint(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace weft
